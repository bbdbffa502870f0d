"""Imports the real CuPy, with its calls of the CUDA runtime sent to the simulator.

CuPy links NVIDIA's runtime statically, but its modules reach it through one table of Cython's,
which is changed here before they read it. Pools, streams, graphs and copies work; kernels do not.
"""

import ctypes
import functools
import os
import sys
import traceback
from ctypes import byref, c_int, c_size_t, c_ssize_t, c_uint, c_void_p, py_object

from cupy_backends.cuda.api import runtime

_cudart = ctypes.CDLL("libcudart.so")
_python = ctypes.PyDLL(None)
_python.PyCapsule_GetName.restype = c_void_p
_python.PyCapsule_New.restype = py_object
_callbacks = []


def _call(name, *arguments):
    status = getattr(_cudart, name)(*arguments)
    if status != 0:
        _cudart.cudaGetLastError()
        raise runtime.CUDARuntimeError(status)


def _get(kind, name, *arguments):
    result = kind()
    _call(name, byref(result), *arguments)
    return result.value or 0


def _replace(name, result, parameters, function):
    def callback(*arguments):
        try:
            return function(*arguments[: len(parameters)])
        except runtime.CUDARuntimeError:  # which cannot pass through ctypes
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)

    _callbacks.append(ctypes.PYFUNCTYPE(result, *parameters)(callback))
    signature = _python.PyCapsule_GetName(py_object(runtime.__pyx_capi__[name]))
    runtime.__pyx_capi__[name] = _python.PyCapsule_New(
        _callbacks[-1], c_void_p(signature), None
    )
    setattr(runtime, name, function)


def _forward(name, *parameters, gives=None):
    """The runtime's function takes the same, after a pointer to what it gives."""
    target = f"cuda{name[0].upper()}{name[1:]}"

    def function(*arguments):
        typed = [kind(value) for kind, value in zip(parameters, arguments)]
        return _get(gives, target, *typed) if gives else _call(target, *typed)

    _replace(name, gives or py_object, parameters, function)


def _about_stream(kind, name, stream):
    result = kind()
    _call(name, c_void_p(stream), byref(result))
    return result.value


def _memory_info():
    free, total = c_size_t(), c_size_t()
    _call("cudaMemGetInfo", byref(free), byref(total))
    return free.value, total.value


def _begin_capture(stream, skips_dispatch, optional):
    mode = (c_int * 2).from_address(optional)[1]  # after the count of arguments
    _call("cudaStreamBeginCapture", c_void_p(stream), mode)


def _instantiate(graph):
    return _get(_POINTER, "cudaGraphInstantiate", c_void_p(graph), ctypes.c_uint64(0))


_POINTER = c_ssize_t
_forward("getDevice", gives=c_int)
_forward("getDeviceCount", gives=c_int)
_forward("setDevice", c_int)
_forward("deviceSynchronize")
_forward("malloc", c_size_t, gives=_POINTER)
_forward("hostAlloc", c_size_t, c_uint, gives=_POINTER)
_forward("streamCreate", gives=_POINTER)
_forward("streamCreateWithFlags", c_uint, gives=_POINTER)
_forward("streamCreateWithPriority", c_uint, c_int, gives=_POINTER)
_forward("memsetAsync", _POINTER, c_int, c_size_t, _POINTER)
_forward("memcpyAsync", _POINTER, _POINTER, c_size_t, c_int, _POINTER)
_forward("graphLaunch", _POINTER, _POINTER)
for _name in "free", "freeHost", "streamDestroy", "streamSynchronize":
    _forward(_name, _POINTER)
for _name in "graphDestroy", "graphExecDestroy":
    _forward(_name, _POINTER)
_replace("memGetInfo", py_object, [], _memory_info)
_replace("graphInstantiate", _POINTER, [_POINTER], _instantiate)
_replace("streamBeginCapture", py_object, [_POINTER, c_int, c_void_p], _begin_capture)
for _name, _kind in ("EndCapture", _POINTER), ("IsCapturing", c_int):
    _ask = functools.partial(_about_stream, _kind, f"cudaStream{_name}")
    _replace(f"stream{_name}", _kind, [_POINTER], _ask)

import cupy

__all__ = ["cupy"]
