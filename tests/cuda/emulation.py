"""Compiles CUDA source for the CPU, with `emulator.h` standing in for the GPU."""

import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.needs import unavailable

ERRORS = [
    None,
    "the arguments do not match the kernel's parameters",
    "a warp diverged at a shuffle",
]


@functools.cache
def _compile_library(source):
    if not (compiler := shutil.which("g++")):
        unavailable("g++ is not installed")
    entries = (f"EMULATE({name})" for name in re.findall(r'"C" __global__ void (\w+)', source))
    header = Path(__file__).with_name("emulator.h")
    # The fortified longjmp refuses to change stacks.
    options = ["-std=c++17", "-O1", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-Wl,-Bsymbolic"]
    with tempfile.TemporaryDirectory() as folder:
        command = [compiler, *options, "-include", header, "-xc++", "-", "-o", f"{folder}/k.so"]
        subprocess.run(command, input="\n".join([source, *entries]), text=True, check=True)
        return ctypes.CDLL(f"{folder}/k.so")


def launch(source, name, blocks, threads, arguments, first_block=0):
    """Run a kernel on the CPU. The arguments are NumPy scalars of the parameters' sizes."""
    assert 0 < blocks < 2**31
    assert threads in range(32, 1025, 32)
    assert all(isinstance(x, np.generic) for x in arguments)
    values = [np.array(x) for x in arguments]
    count = len(arguments)
    pointers = (ctypes.c_void_p * count)(*(x.ctypes.data for x in values))
    sizes = (ctypes.c_int * count)(*(x.itemsize for x in values))
    run = getattr(_compile_library(source), f"launch_{name}")
    error = ERRORS[run(first_block, blocks, threads, pointers, sizes, count)]
    assert not error, error
