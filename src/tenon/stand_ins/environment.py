"""Builds the environment in which a command and its child processes find the stand-ins.

Only `PATH` and `PYTHONPATH` change. The folders that they gain are in Tenon's cache, so they
outlive the command, for the batch jobs that it has submitted.
"""

import json
import os
import shlex
import site
import sys
from collections.abc import Mapping
from pathlib import Path

from tenon.core.cache import cached_folder
from tenon.stand_ins import table

_IMPORT_HOOK = Path(__file__).with_name("import_hook.py")
# A workflow often starts more jobs than there are cores. By default an idle OpenMP thread spins for
# milliseconds, on a core that another job's thread is waiting for.
_PROGRAM = """#!/bin/sh
[ -n "$OMP_WAIT_POLICY$GOMP_SPINCOUNT" ] || export GOMP_SPINCOUNT=3000
exec {} "$@"
"""


def with_stand_ins(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns `environment` with the stand-ins first on its search paths."""
    files = _stand_in_files()

    def write_files(folder: Path) -> None:
        for name, content in files.items():
            path = folder / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
            if content.startswith(b"#!"):
                path.chmod(0o755)

    folder = cached_folder("exec", files, write_files)
    paths = {
        "PATH": [str(folder / "bin"), environment.get("PATH", os.defpath)],
        "PYTHONPATH": [str(folder / "python"), environment.get("PYTHONPATH", "")],
    }
    joined = {name: os.pathsep.join(filter(None, parts)) for name, parts in paths.items()}
    return {**environment, **joined}


def _stand_in_files() -> dict[str, bytes]:
    """Returns the content of each file, by its path in the cache folder."""
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    settings = {
        "modules": table.MODULES,
        "python": sys.executable,
        "cache_tag": sys.implementation.cache_tag,
        "site_packages": [*user_site, *site.getsitepackages()],
    }
    files = {
        "python/sitecustomize.py": _IMPORT_HOOK.read_bytes(),
        "python/stand_ins.json": json.dumps(settings).encode(),
    }
    for program, command in table.PROGRAMS.items():
        # With -P, a file in the working folder cannot shadow a module that Tenon imports.
        words = shlex.join([sys.executable, "-P", "-m", "tenon", command])
        files[f"bin/{program}"] = os.fsencode(_PROGRAM.format(words))
    return files
