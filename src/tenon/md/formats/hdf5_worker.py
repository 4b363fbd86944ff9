"""A program that turns a `.dp` file on its input into a `.npz` file on its output.

The HDF5 library may crash or spin on a damaged file, so it gets a process of its own, with limits.
"""

import contextlib
import importlib
import io
import resource
import sys
from typing import Any

import numpy as np


def _limit(size: int) -> None:
    seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 3 + size // 500_000
    limits = {"CORE": 0, "CPU": seconds, "DATA": (1 << 29) + 24 * size}
    for name, most in limits.items():
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))


def _contents(h5py: Any, data: bytes) -> dict[str, Any]:
    file, room = h5py.File(io.BytesIO(data)), 8 * len(data)
    if "json" not in file.attrs:
        raise ValueError("it is HDF5, but holds no model")
    text = file.attrs["json"]
    arrays = {"json": np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8)}
    for name in file:
        if not isinstance(file.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{name} is a link, which Tenon does not follow")
        dataset = file[name]
        if dataset.is_virtual or dataset.external:
            raise ValueError(f"{name} lies in another file, which Tenon does not open")
        if (room := room - dataset.nbytes) < 0:
            raise ValueError("it claims far more data than it holds")
        if dataset.dtype.kind in "biuf":
            arrays[f"/{name}"] = dataset[()]
    return arrays


def main() -> None:
    h5py, data, packed = importlib.import_module("h5py"), sys.stdin.buffer.read(), io.BytesIO()
    _limit(len(data))
    np.savez(packed, **_contents(h5py, data))
    sys.stdout.buffer.write(packed.getbuffer())


if __name__ == "__main__":
    main()
