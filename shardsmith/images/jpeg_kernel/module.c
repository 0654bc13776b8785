/* The kernel as Python functions. It keeps to the stable ABI, so one binary serves every later Python. */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>

#include "kernel.h"

/* Only a tuple of `bytes` will do: no other thread can change them once they have been checked. */
static File *files_of(PyObject *tuple, Py_ssize_t *count) {
    if ((*count = PyTuple_Size(tuple)) < 0) return NULL;
    File *files = PyMem_Calloc((size_t)*count, sizeof(File));
    if (!files) return (File *)PyErr_NoMemory();
    for (Py_ssize_t index = 0, size; index < *count; index++) {
        char *data;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, index), &data, &size) < 0) {
            PyMem_Free(files);
            return NULL;
        }
        files[index] = (File){.data = (const uint8_t *)data, .size = (size_t)size};
    }
    return files;
}

/* Gives a list of what `answer` says of each file, after `work` has had them all without the interpreter's lock. */
static PyObject *for_batch(PyObject *tuple, void (*work)(File *, size_t), PyObject *(*answer)(const File *)) {
    Py_ssize_t count;
    File *files = files_of(tuple, &count);
    if (!files) return NULL;
    Py_BEGIN_ALLOW_THREADS
    work(files, (size_t)count);
    Py_END_ALLOW_THREADS
    PyObject *answers = PyList_New(count);
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *own = answers ? answer(&files[index]) : NULL;
        if (!own || PyList_SetItem(answers, index, own) < 0) Py_CLEAR(answers);
        free(files[index].luma);
    }
    PyMem_Free(files);
    return answers;
}

static PyObject *luma_of(const File *file) {
    if (!file->luma) Py_RETURN_NONE;
    PyObject *luma = PyByteArray_FromStringAndSize((const char *)file->luma, (Py_ssize_t)file->rows * file->columns);
    return Py_BuildValue("IIN", file->rows, file->columns, luma);
}

static PyObject *digest_of(const File *file) {
    return PyBytes_FromStringAndSize((const char *)file->digest, sizeof file->digest);
}

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *files) { return for_batch(files, check_files, luma_of); }
static PyObject *sha256(PyObject *Py_UNUSED(module), PyObject *files) { return for_batch(files, hash_files, digest_of); }

static PyObject *header(PyObject *Py_UNUSED(module), PyObject *file) {
    char *data;
    Py_ssize_t size;
    Jpeg jpeg;
    if (PyBytes_AsStringAndSize(file, &data, &size) < 0) return NULL;
    if (!read_headers((const uint8_t *)data, (size_t)size, &jpeg) || jpeg.has_metadata) Py_RETURN_NONE;
    if (jpeg.scan_size < 2 || memcmp(data + size - 2, "\xFF\xD9", 2)) Py_RETURN_NONE;
    return Py_BuildValue("IIi", jpeg.height, jpeg.width, jpeg.components);
}

enum { MOST_ENLARGEMENT = 4 }; /* so that the size of the result cannot overflow */

/* `rows` and `weights` are int64 and uint16 arrays of the shape (taps, count). Every size is checked here. */
static PyObject *average(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer pixels;
    const int64_t *rows;
    const uint16_t *weights;
    Py_ssize_t height, rows_size, weights_size, count;
    if (!PyArg_ParseTuple(arguments, "y*ny#y#n", &pixels, &height, &rows, &rows_size, &weights, &weights_size, &count))
        return NULL;
    Py_ssize_t cells = weights_size / 2;
    bool fits = count > 0 && height > 0 && count / MOST_ENLARGEMENT <= height && cells % count == 0;
    fits = fits && rows_size == cells * 8;
    for (Py_ssize_t cell = 0; fits && cell < cells; cell++) fits = rows[cell] >= 0 && rows[cell] < height;

    PyObject *out = fits ? PyByteArray_FromStringAndSize(NULL, pixels.len / height * count) : NULL;
    if (!fits) PyErr_SetString(PyExc_ValueError, "the taps do not fit the pixels");
    if (out) {
        uint8_t *averages = (uint8_t *)PyByteArray_AsString(out);
        Py_BEGIN_ALLOW_THREADS
        average_rows(pixels.buf, pixels.len / height, rows, weights, cells / count, count, averages);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&pixels);
    return out;
}

static PyObject *transpose(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer pixels;
    Py_ssize_t height;
    if (!PyArg_ParseTuple(arguments, "y*n", &pixels, &height)) return NULL;
    bool fits = height > 0 && pixels.len % 3 == 0 && pixels.len / 3 % height == 0;

    PyObject *out = fits ? PyByteArray_FromStringAndSize(NULL, pixels.len) : NULL;
    if (!fits) PyErr_SetString(PyExc_ValueError, "the height does not fit the pixels");
    if (out) transpose_rgb(pixels.buf, height, pixels.len / 3 / height, (uint8_t *)PyByteArray_AsString(out));
    PyBuffer_Release(&pixels);
    return out;
}

static PyMethodDef functions[] = {
    {"check", check, METH_O, "Returns for each of a tuple of files its rows, columns and luma at 1/8 scale, or None."},
    {"header", header, METH_O, "Returns the height, width and components of a JPEG without metadata, or None."},
    {"average_rows", average, METH_VARARGS, "Returns `count` rows, each a weighted mean of some of the pixels' rows."},
    {"transpose_rgb", transpose, METH_VARARGS, "Returns RGB pixels of this height with rows and columns swapped."},
    {NULL, NULL, 0, NULL},
};

static PyMethodDef hashing[] = {
    {"sha256", sha256, METH_O, "Returns the digest of each of a tuple of files. Only some processors have it."},
    {NULL, NULL, 0, NULL},
};

static int add_hashing(PyObject *module) { return can_hash() ? PyModule_AddFunctions(module, hashing) : 0; }

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_hashing}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions, .m_slots = slots};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
