/* Runs Python's signal handlers while the library waits, and ends the wait if one raises. */
#include "client/python/native/native.h"

#include <sys/syscall.h>
#include <unistd.h>

/* What a handler raised. Only the main thread uses these, with the GIL. */
static PyObject *type, *value, *traceback;

static int restore(void *Py_UNUSED(context)) {
    if (!type)
        return 0;
    PyErr_Restore(type, value, traceback);
    type = value = traceback = NULL;
    return -1;
}

/* Handlers run on the main thread alone. Others must not even ask for the GIL: at shutdown that
 * would end them inside the library. */
static int should_stop(void *Py_UNUSED(context)) {
    if (syscall(SYS_gettid) != getpid() || !Py_IsInitialized())
        return 0;
    const PyGILState_STATE state = PyGILState_Ensure();
    if (!type && !PyErr_Occurred() && PyErr_CheckSignals() < 0) {
        /* The waiting call may be another extension's, which knows nothing of this exception. So
         * the interpreter raises it, as soon as it runs again. */
        PyErr_Fetch(&type, &value, &traceback);
        Py_AddPendingCall(restore, NULL);
    }
    const int is_interrupted = type != NULL;
    PyGILState_Release(state);
    return is_interrupted;
}

PyObject *interrupt_function(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromSize_t((uintptr_t)should_stop);
}

PyObject *raise_interruption(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return restore(NULL) < 0 ? NULL : Py_BuildValue("");
}
