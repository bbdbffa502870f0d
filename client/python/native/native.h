/* What the files of gpucache._native share. gpucache/_native.pyi describes the functions. */
#ifndef GPUCACHE_PYTHON_NATIVE_H
#define GPUCACHE_PYTHON_NATIVE_H

#include <patchlevel.h>

/* The buffer protocol joined the stable ABI in 3.11, unchanged. Nothing else here is newer than
 * 3.10, so one binary serves that too. */
#if PY_VERSION_HEX >= 0x030B0000
#define Py_LIMITED_API 0x030B0000
#endif
#define PY_SSIZE_T_CLEAN
#include <Python.h>

PyObject *dlpack_capsule(PyObject *module, PyObject *arguments);
PyObject *interrupt_function(PyObject *module, PyObject *nothing);
PyObject *raise_interruption(PyObject *module, PyObject *nothing);

#endif
