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

/* Gives a list of what `answer` says of each file, and frees them. */
static PyObject *answers_of(File *files, Py_ssize_t count, PyObject *(*answer)(const File *)) {
    PyObject *answers = PyList_New(count);
    for (Py_ssize_t index = 0; answers && index < count; index++) {
        PyObject *own = answer(&files[index]);
        if (!own || PyList_SetItem(answers, index, own) < 0) Py_CLEAR(answers);
    }
    PyMem_Free(files);
    return answers;
}

static bool hashes; /* found once, since in a virtual machine asking the processor is slow */

static PyObject *digest_of(const File *file) {
    if (!hashes) Py_RETURN_NONE;
    return PyBytes_FromStringAndSize((const char *)file->digest, sizeof file->digest);
}

static PyObject *facts_of(const File *file) {
    if (!file->is_sound) Py_RETURN_NONE;
    return Py_BuildValue("IIiiy#N", file->height, file->width, file->components, file->range, file->signature,
                         (Py_ssize_t)SIGNATURE_BYTES, digest_of(file));
}

static PyObject *inspect(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tuple;
    Py_ssize_t count, shortest_side, longest_side, pixels;
    if (!PyArg_ParseTuple(arguments, "Onnn", &tuple, &shortest_side, &longest_side, &pixels)) return NULL;
    File *files = files_of(tuple, &count);
    if (!files) return NULL;
    Py_BEGIN_ALLOW_THREADS
    inspect_files(files, count, (Limits){shortest_side, longest_side, pixels}, hashes);
    Py_END_ALLOW_THREADS
    return answers_of(files, count, facts_of);
}

static PyObject *sha256(PyObject *Py_UNUSED(module), PyObject *tuple) {
    Py_ssize_t count;
    File *files = files_of(tuple, &count);
    if (!files) return NULL;
    Py_BEGIN_ALLOW_THREADS
    if (hashes) hash_files(files, count);
    Py_END_ALLOW_THREADS
    return answers_of(files, count, digest_of);
}

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *file) {
    char *data;
    Py_ssize_t size;
    Jpeg jpeg;
    uint8_t *luma;
    if (PyBytes_AsStringAndSize(file, &data, &size) < 0) return NULL;
    Py_BEGIN_ALLOW_THREADS
    luma = read_headers((const uint8_t *)data, size, &jpeg) ? checked_luma(&jpeg) : NULL;
    Py_END_ALLOW_THREADS
    if (!luma) Py_RETURN_NONE;
    PyObject *pixels = PyByteArray_FromStringAndSize((const char *)luma, (Py_ssize_t)jpeg.rows * jpeg.columns);
    free(luma);
    return Py_BuildValue("IIN", jpeg.rows, jpeg.columns, pixels);
}

static PyObject *header(PyObject *Py_UNUSED(module), PyObject *file) {
    char *data;
    Py_ssize_t size;
    Jpeg jpeg;
    if (PyBytes_AsStringAndSize(file, &data, &size) < 0) return NULL;
    if (!read_plain_headers((const uint8_t *)data, size, &jpeg)) Py_RETURN_NONE;
    return Py_BuildValue("IIi", jpeg.height, jpeg.width, jpeg.components);
}

static PyObject *signature(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer values;
    Py_ssize_t rows, columns, channels, height, width;
    if (!PyArg_ParseTuple(arguments, "y*(nnn)(nn)", &values, &rows, &columns, &channels, &height, &width)) return NULL;
    bool fits = rows >= LEAST_SIDE && columns >= LEAST_SIDE && (channels == 1 || channels == 3);
    fits = fits && columns <= values.len / rows / channels && rows * columns * channels == values.len;
    uint8_t made[SIGNATURE_BYTES];
    bool is_made;
    Py_BEGIN_ALLOW_THREADS
    is_made = fits && sign(&(Pixels){values.buf, rows, columns, channels, height, width}, made);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&values);
    if (!fits) return PyErr_Format(PyExc_ValueError, "the shape does not fit the pixels");
    return is_made ? PyBytes_FromStringAndSize((const char *)made, sizeof made) : PyErr_NoMemory();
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
    {"inspect", inspect, METH_VARARGS, "Returns for each of a tuple of files all that is known of it, or None."},
    {"sha256", sha256, METH_O, "Returns the digest of each of a tuple of files, or on some processors None."},
    {"signature", signature, METH_VARARGS, "Returns the signature of pixels of this shape, for an image of this size."},
    {"check", check, METH_O, "Returns a JPEG's rows, columns and luma at 1/8 scale, or None."},
    {"header", header, METH_O, "Returns the height, width and components of a JPEG without metadata, or None."},
    {"average_rows", average, METH_VARARGS, "Returns `count` rows, each a weighted mean of some of the pixels' rows."},
    {"transpose_rgb", transpose, METH_VARARGS, "Returns RGB pixels of this height with rows and columns swapped."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    hashes = can_hash();
    return PyModuleDef_Init(&definition);
}
