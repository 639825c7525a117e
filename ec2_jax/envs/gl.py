"""A process's OpenGL context, and the device that draws for it."""

import ctypes
import functools
import os
from typing import Any

import mujoco
from OpenGL import GL

_CUDA_DEVICE = 0x323A  # EGL_CUDA_DEVICE_NV


@functools.cache
def gl_context() -> Any:
    """One for the process: every renderer keeps its own buffers inside it."""
    context = mujoco.GLContext(1, 1)
    context.make_current()
    return context


def renderer_name() -> str:
    """Such as `llvmpipe` or `NVIDIA`. Each draws slightly different pixels."""
    gl_context()
    return GL.glGetString(GL.GL_RENDERER).decode().split()[0]


def choose_gpu(worker: int) -> None:
    """Workers take this job's GPUs in turn. MuJoCo would give them all the machine's first."""
    if os.environ.get("MUJOCO_GL") == "egl" and (gpus := _own_gpus()):
        os.environ.setdefault("MUJOCO_EGL_DEVICE_ID", str(gpus[worker % len(gpus)]))


def _own_gpus() -> list[int]:
    """The EGL devices that CUDA can see. EGL itself ignores CUDA_VISIBLE_DEVICES."""
    from mujoco.egl import egl_ext  # Not at the top: only Linux has EGL.

    signature = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    query = signature(egl_ext.eglGetProcAddress("eglQueryDeviceAttribEXT"))
    devices, number = egl_ext.eglQueryDevicesEXT(), ctypes.c_ssize_t()
    return [index for index, each in enumerate(devices) if query(each, _CUDA_DEVICE, ctypes.byref(number))]
