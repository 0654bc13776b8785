/* The kernel as Python functions. It keeps to the stable ABI, so one binary serves every later Python. */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kernel.h"

static PyObject *check(PyObject *module, PyObject *file) {
    (void)module;
    char *data;
    Py_ssize_t size;
    Jpeg jpeg;
    /* Only `bytes` will do: no other thread can change them once they have been checked. */
    if (PyBytes_AsStringAndSize(file, &data, &size) < 0) return NULL;
    if (!read_headers((const uint8_t *)data, (size_t)size, &jpeg)) Py_RETURN_NONE;

    PyObject *luma = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)jpeg.rows * jpeg.columns);
    if (!luma) return NULL;
    uint8_t *pixels = (uint8_t *)PyByteArray_AsString(luma);
    bool is_sound;
    Py_BEGIN_ALLOW_THREADS
    is_sound = check_scan(&jpeg, pixels);
    Py_END_ALLOW_THREADS
    if (is_sound) return Py_BuildValue("IIN", jpeg.rows, jpeg.columns, luma);
    Py_DECREF(luma);
    Py_RETURN_NONE;
}

static PyObject *header(PyObject *module, PyObject *file) {
    (void)module;
    char *data;
    Py_ssize_t size;
    Jpeg jpeg;
    if (PyBytes_AsStringAndSize(file, &data, &size) < 0) return NULL;
    if (!read_headers((const uint8_t *)data, (size_t)size, &jpeg) || jpeg.has_metadata) Py_RETURN_NONE;
    if (jpeg.scan_size < 2 || memcmp(data + size - 2, "\xFF\xD9", 2)) Py_RETURN_NONE;
    return Py_BuildValue("IIi", jpeg.height, jpeg.width, jpeg.components);
}

/* Only a tuple will do: no other thread can take a file out of it. */
static PyObject *sha256(PyObject *module, PyObject *tuple) {
    (void)module;
    Py_ssize_t count = PyTuple_Size(tuple), size;
    if (count < 0) return NULL;
    File *files = PyMem_Calloc((size_t)count, sizeof(File));
    if (!files) return PyErr_NoMemory();
    PyObject *digests = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof files->digest);
    for (Py_ssize_t index = 0; digests && index < count; index++) {
        char *data;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, index), &data, &size) < 0)
            Py_CLEAR(digests);
        else
            files[index] = (File){.data = (const uint8_t *)data, .size = (size_t)size};
    }
    if (digests) {
        char *out = PyBytes_AsString(digests);
        Py_BEGIN_ALLOW_THREADS
        hash_files(files, (size_t)count);
        Py_END_ALLOW_THREADS
        for (File *file = files; file < files + count; file++, out += sizeof file->digest)
            memcpy(out, file->digest, sizeof file->digest);
    }
    PyMem_Free(files);
    return digests;
}

enum { MOST_ENLARGEMENT = 4 }; /* so that the size of the result cannot overflow */

/* `rows` and `weights` are int64 and uint16 arrays of the shape (taps, count). Every size is checked here. */
static PyObject *average(PyObject *module, PyObject *arguments) {
    (void)module;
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

static PyObject *transpose(PyObject *module, PyObject *arguments) {
    (void)module;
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
    {"check", check, METH_O, "Returns the rows, columns and luma of a sound JPEG at 1/8 scale, or None if not sure."},
    {"header", header, METH_O, "Returns the height, width and components of a JPEG without metadata, or None."},
    {"average_rows", average, METH_VARARGS, "Returns `count` rows, each a weighted mean of some of the pixels' rows."},
    {"transpose_rgb", transpose, METH_VARARGS, "Returns RGB pixels of this height with rows and columns swapped."},
    {NULL, NULL, 0, NULL},
};

static PyMethodDef hashing[] = {
    {"sha256", sha256, METH_O, "Returns the digests of a tuple of files, joined. Only some processors have it."},
    {NULL, NULL, 0, NULL},
};

static int add_hashing(PyObject *module) { return can_hash() ? PyModule_AddFunctions(module, hashing) : 0; }

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_hashing}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions, .m_slots = slots};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
