"""What the machine grants this process."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The cores in this process's affinity, within its container's quota.

    A core's second hardware thread is not counted: it only slows vector code down.
    """
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1)
    topology = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {_read(root / topology.format(cpu)) or cpu for cpu in allowed}
    return max(1, min([len(cores), *_quotas(root)]))


def is_tenon_command() -> bool:
    """Whether this process was started as `tenon` or `python -m tenon`."""
    count = len(sys.argv)
    return count < len(sys.orig_argv) and Path(sys.orig_argv[-count]).name in ("tenon", "-mtenon")


def _quotas(root: Path) -> Iterator[int]:
    """The CPU quota of each control group that encloses this process, version 1 or 2."""
    groups = [line.split(":", 2)[-1] for line in _read(root / "proc/self/cgroup").splitlines()]
    paths = {path for group in [*groups, "/"] for path in (Path(group), *Path(group).parents)}
    for path in (str(path).lstrip("/") for path in paths):
        new, old = root / "sys/fs/cgroup" / path, root / "sys/fs/cgroup/cpu" / path
        fields = _read(new / "cpu.max").split() or [
            _read(old / "cpu.cfs_quota_us"),
            _read(old / "cpu.cfs_period_us"),
        ]
        if len(fields) == 2 and all(field.isdigit() and int(field) for field in fields):
            yield math.ceil(int(fields[0]) / int(fields[1]))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
