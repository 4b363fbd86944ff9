"""Bindings to NVRTC, NVIDIA's JIT compiler, which CuPy also uses. It needs no GPU."""

import ctypes
import functools
from importlib import metadata

from tests.needs import unavailable


@functools.cache
def _library():
    try:
        paths = [path.locate() for path in metadata.files("nvidia-cuda-nvrtc")]
    except metadata.PackageNotFoundError:
        unavailable("nvidia-cuda-nvrtc is not installed")
    builtins, compiler = (
        next(path for path in paths if path.name.startswith(f"{name}.so"))
        for name in ("libnvrtc-builtins", "libnvrtc")
    )
    ctypes.CDLL(builtins)
    return ctypes.CDLL(compiler)


def compile_cubin(source, *options):
    """Compile CUDA source, and return the machine code and the compiler's log."""
    nvrtc, program = _library(), ctypes.c_void_p()

    def fetch(name):
        size = ctypes.c_size_t()
        assert getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size)) == 0
        data = ctypes.create_string_buffer(size.value)
        assert getattr(nvrtc, f"nvrtcGet{name}")(program, data) == 0
        return data.raw

    assert (
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None) == 0
    )
    try:
        encoded = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
        status = nvrtc.nvrtcCompileProgram(program, len(options), encoded)
        log = fetch("ProgramLog").decode()
        assert status == 0, log
        return fetch("CUBIN"), log
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
