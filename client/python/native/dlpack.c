/* DLPack capsules for a range of bytes. Their deleters may be called on any thread, with an
 * exception pending, or after Python has shut down. */
#include "client/python/native/native.h"

#include <stdlib.h>

/* The layouts of DLPack 1.0. */
struct tensor {
    void *data;
    int32_t device_type, device_id, dimensions;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct legacy {
    struct tensor tensor;
    void *context;
    void (*deleter)(struct legacy *self);
};

struct versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct versioned *self);
    uint64_t flags;
    struct tensor tensor;
};

enum { TYPE_UNSIGNED = 1, FLAG_READ_ONLY = 1 };

static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

struct loan {
    union {
        struct legacy legacy;
        struct versioned versioned;
    };
    int64_t size, stride;
    PyObject *owner;
};

static void end_loan(struct loan *loan) {
    if (Py_IsInitialized()) {
        const PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(loan->owner);
        PyGILState_Release(state);
    }
    free(loan);
}

static void delete_legacy(struct legacy *self) {
    end_loan(self->context);
}

static void delete_versioned(struct versioned *self) {
    end_loan(self->context);
}

/* A consumer renames the capsule, and then calls the deleter itself. */
static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, legacy_name) || PyCapsule_IsValid(capsule, versioned_name))
        end_loan(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

PyObject *dlpack_capsule(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct tensor tensor = {.dimensions = 1, .type_code = TYPE_UNSIGNED, .bits = 8, .lanes = 1};
    PyObject *owner;
    unsigned long long address;
    long long size;
    int is_versioned, is_read_only;
    if (!PyArg_ParseTuple(arguments, "OKL(ii)pp", &owner, &address, &size, &tensor.device_type,
                          &tensor.device_id, &is_versioned, &is_read_only))
        return NULL;
    struct loan *loan = malloc(sizeof *loan);
    if (!loan)
        return PyErr_NoMemory();
    *loan = (struct loan){.size = size, .stride = 1, .owner = owner};
    Py_INCREF(owner);
    tensor.data = (void *)(uintptr_t)address;
    tensor.shape = &loan->size;
    tensor.strides = &loan->stride;
    if (is_versioned)
        loan->versioned = (struct versioned){
            1, 0, loan, delete_versioned, is_read_only ? FLAG_READ_ONLY : 0, tensor};
    else
        loan->legacy = (struct legacy){tensor, loan, delete_legacy};
    PyObject *capsule =
        PyCapsule_New(loan, is_versioned ? versioned_name : legacy_name, destroy_capsule);
    if (!capsule)
        end_loan(loan);
    return capsule;
}
