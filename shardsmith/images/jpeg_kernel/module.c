/* The kernel as a Python function. It keeps to the stable ABI, so one binary serves every later Python. */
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

static PyMethodDef functions[] = {
    {"check", check, METH_O, "Returns the rows, columns and luma of a sound JPEG at 1/8 scale, or None if not sure."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
