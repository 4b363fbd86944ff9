"""A program that reads a `.dp` file from stdin and writes its arrays to stdout as `.npz`.

The HDF5 library may crash or loop forever on a damaged file, so it runs in this separate process,
under resource limits.
"""

import contextlib
import importlib
import io
import resource
import sys
from typing import Any

import numpy as np


def _set_resource_limits(file_size: int) -> None:
    """Limits CPU time and memory in proportion to the size of the file."""
    used_seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    seconds = used_seconds + 3 + file_size // 500_000
    limits = {"CORE": 0, "CPU": seconds, "DATA": (1 << 29) + 24 * file_size}
    for name, limit in limits.items():
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (limit, limit))


def _read_arrays(h5py: Any, data: bytes) -> dict[str, Any]:
    file = h5py.File(io.BytesIO(data))
    remaining_bytes = 8 * len(data)
    if "json" not in file.attrs:
        raise ValueError("it is HDF5, but lacks the attribute `json` that describes a model")
    text = file.attrs["json"]
    arrays = {"json": np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8)}
    for name in file:
        if not isinstance(file.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{name} is a link, which Tenon does not follow")
        dataset = file[name]
        if dataset.is_virtual or dataset.external:
            raise ValueError(f"{name} is stored in another file, which Tenon does not open")
        remaining_bytes -= dataset.nbytes
        if remaining_bytes < 0:
            raise ValueError("it claims far more data than it holds")
        if dataset.dtype.kind in "biuf":
            arrays[f"/{name}"] = dataset[()]
    return arrays


def main() -> None:
    h5py = importlib.import_module("h5py")
    data = sys.stdin.buffer.read()
    npz = io.BytesIO()
    _set_resource_limits(len(data))
    np.savez(npz, **_read_arrays(h5py, data))
    sys.stdout.buffer.write(npz.getbuffer())


if __name__ == "__main__":
    main()
