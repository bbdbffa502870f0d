/* gpucache._native: the parts of the binding that ctypes cannot do safely. It does not link
 * libgpucache, so importing the package loads no CUDA runtime. */
#include "client/python/native/native.h"

#include "gpucache.h"

/* ---- The buffer protocol ---- */

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    unsigned long long address;
    Py_ssize_t size;
    int is_read_only;
    view->obj = NULL;
    PyObject *range = PyObject_CallMethod(self, "_host_range", NULL);
    if (!range)
        return -1;
    const int is_parsed = PyArg_ParseTuple(range, "Knp", &address, &size, &is_read_only);
    Py_DECREF(range);
    if (!is_parsed)
        return -1;
    /* Consumers take a null pointer for an error, even with no bytes. */
    static char nothing;
    void *data = size > 0 ? (void *)(uintptr_t)address : &nothing;
    return PyBuffer_FillInfo(view, self, data, size, is_read_only, flags);
}

static PyType_Slot exporter_slots[] = {
    {Py_bf_getbuffer, __extension__(void *) get_buffer},
    {0, NULL},
};

static PyType_Spec exporter_spec = {
    .name = "gpucache._native.Exporter",
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = exporter_slots,
};

/* ---- Lists ---- */

/* In C, because ctypes would swallow a KeyboardInterrupt in a callback and lose that entry. */
static void append_info(const struct gpucache_buffer_info *info, void *list) {
    const PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred()) {
        PyObject *copy = Py_BuildValue("y#yyy", (const char *)info, (Py_ssize_t)sizeof *info,
                                       info->name, info->memory, info->metadata);
        if (copy)
            PyList_Append(list, copy);
        Py_XDECREF(copy);
    }
    PyGILState_Release(state);
}

static PyObject *list_buffers(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long function;
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "KO!", &function, &PyList_Type, &list))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const int r = ((__typeof__(&gpucache_buffer_list))(uintptr_t)function)(append_info, list);
    PyEval_RestoreThread(thread);
    return PyErr_Occurred() ? NULL : PyLong_FromLong(r);
}

/* ---- The module ---- */

static PyMethodDef functions[] = {
    {"dlpack_capsule", dlpack_capsule, METH_VARARGS, NULL},
    {"interrupt_function", interrupt_function, METH_NOARGS, NULL},
    {"list_buffers", list_buffers, METH_VARARGS, NULL},
    {"raise_interruption", raise_interruption, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "gpucache._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    PyObject *exporter = module ? PyType_FromSpec(&exporter_spec) : NULL;
    if (!exporter || PyModule_AddObjectRef(module, "Exporter", exporter) < 0)
        Py_CLEAR(module);
    Py_XDECREF(exporter);
    return module;
}
