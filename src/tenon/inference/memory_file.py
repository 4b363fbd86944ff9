"""Anonymous files, and mappings of them that know whether they have been written. Linux only.

Python's own `mmap` would keep a file descriptor open for each mapping.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import weakref
from types import SimpleNamespace

import numpy as np

from tenon.core.arrays import Array

_MAP_NORESERVE = 0x4000
# An entry of /proc/self/pagemap has 8 bytes. These are bits of its most significant byte.
_ENTRY_BYTES = 8
_PRESENT, _SWAPPED, _BACKED_BY_FILE = 0x80, 0x40, 0x20


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.mmap.restype = ctypes.c_ssize_t
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


class Mapping:
    """A writable mapping of a whole file. Writes to a private one do not reach the file."""

    def __init__(self, descriptor: int, size: int, is_private: bool) -> None:
        flags = (mmap.MAP_PRIVATE if is_private else mmap.MAP_SHARED) | _MAP_NORESERVE
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        self.address: int = _libc().mmap(None, size, protection, flags, descriptor, 0)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.size = size
        # An array may still be in use while the interpreter exits.
        weakref.finalize(self, _libc().munmap, self.address, size).atexit = False

    def array(self, owner: object = None) -> Array:
        """The mapped bytes. The array keeps this mapping and `owner` alive."""
        interface = {"shape": (self.size,), "typestr": "|u1", "data": (self.address, False)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owners=(self, owner)))

    def has_writes(self) -> bool:
        """Whether any page of this private mapping has been copied, as a write makes it."""
        first_page, pages = self.address // mmap.PAGESIZE, -(-self.size // mmap.PAGESIZE)
        with open("/proc/self/pagemap", "rb", buffering=0) as file:
            table = os.pread(file.fileno(), pages * _ENTRY_BYTES, first_page * _ENTRY_BYTES)
        flags = (np.frombuffer(table, np.uint64) >> 56).astype(np.uint8)
        is_copy = (flags & (_PRESENT | _SWAPPED) != 0) & (flags & _BACKED_BY_FILE == 0)
        return len(flags) != pages or bool(is_copy.any())


class MemoryFile:
    """A file of zeros in memory, whose pages take no room until they are used."""

    def __init__(self, size: int) -> None:
        self._descriptor = os.memfd_create("tenon")
        weakref.finalize(self, os.close, self._descriptor)
        os.ftruncate(self._descriptor, size)
        self._size = size

    def map(self, is_private: bool) -> Mapping:
        return Mapping(self._descriptor, self._size, is_private)


@functools.cache
def can_detect_writes() -> bool:
    """Whether this system's private mappings behave as Linux's do. Some sandboxes differ."""
    try:
        file = MemoryFile(mmap.PAGESIZE)
        shared, private = file.map(is_private=False).array(), file.map(is_private=True)
        if private.array()[0] or private.has_writes():
            return False
        shared[1] = 1
        private.array()[0] = 2
        return private.has_writes() and (*shared[:2], *private.array()[:2]) == (0, 1, 2, 1)
    except (OSError, AttributeError):
        return False
