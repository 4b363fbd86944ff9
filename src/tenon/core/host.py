"""Facts about this process: its CPU, how many cores it may use, and how it was started."""

import contextlib
import os
import sys
from pathlib import Path

from tenon import _runtime


def usable_cpus(root: Path = Path("/")) -> int:
    """The number of physical cores in this process's affinity, limited by its container's quota.

    The runtime counts them, as it does for the C API. `root` is the folder that holds proc and sys.
    """
    return _runtime.count_usable_cpus(list(os.sched_getaffinity(0)), str(root))


def cpu_fact(name: str) -> str | None:
    """A field of /proc/cpuinfo, such as "model name", if the file has it."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith(name):
                return line.partition(":")[2].strip()
    return None


def is_tenon_command() -> bool:
    """Whether this process was started as `tenon` or as `python -m tenon`."""
    # `orig_argv` also has the interpreter and its options, and names a module as it was typed.
    argument_count = len(sys.argv)
    if argument_count >= len(sys.orig_argv):
        return False
    return Path(sys.orig_argv[-argument_count]).name in ("tenon", "-mtenon")
