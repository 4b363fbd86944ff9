"""Groups the C++ sources into batches for cmake/unity.cmake, and prints them as CMake commands.

Two sources share a batch only if their file-local names do not collide. A source with uncommitted
changes is left out of its batch, so that the next edit recompiles only that source.
"""

import argparse
import functools
import itertools
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# cmake/unity.cmake renames these in each source, so they never collide.
_RENAMED = {"add_kernels", "registration"}
# The folders whose sources are in a namespace or a target of their own.
_SEPARATE_FOLDERS = {"vector", "onednn", "spot_check", "bindings", "capi", "deepmd"}


def _text_of(source: Path) -> str:
    return source.read_text(encoding="utf-8")


def _declared_names(text: str) -> set[str]:
    """The names declared at namespace scope. Such lines are the ones that are not indented."""
    names = set()
    text = text.replace(" final ", " ")
    for line in re.findall(r"(?m)^(?!template|namespace|static_assert)[\w\[].*", text):
        names.update(re.findall(r"(?<![:\w])(\w+)(?:\(| =| ?\{| :|;|\[)", line)[:1])
        names.update(re.findall(r", (k[A-Z]\w*) =", line))
    for enumerators in re.findall(r"(?m)^enum (?:\w+ )?\{([^}]*)\}", text):
        names.update(re.findall(r"\bk[A-Z]\w*", enumerators))
    if re.search(r"(?m)^using enum", text):
        names.update(re.findall(r"\bk[A-Z]\w*", text))
    return names - _RENAMED - {"enum"}


@functools.cache
def _file_local_names(source: Path) -> set[str]:
    blocks = re.findall(r"(?ms)^namespace \{$(.*?)^\}  // namespace$", _text_of(source))
    return _declared_names("".join(blocks))


@functools.cache
def _visible_files(source: Path) -> frozenset[Path]:
    """A source and the headers that it includes, directly or not."""
    headers = [
        folder / name
        for name in re.findall(r'#include "(.*)"', _text_of(source))
        for folder in (source.parent, ROOT / "runtime")
    ]
    return frozenset([source]).union(*(_visible_files(path) for path in headers if path.is_file()))


@functools.cache
def _names_in(files: frozenset[Path]) -> set[str]:
    if len(files) == 1:
        return _declared_names(_text_of(next(iter(files))))
    return set().union(*(_names_in(frozenset([path])) for path in files))


def _names_collide(a: Path, b: Path) -> bool:
    files_a, files_b = _visible_files(a), _visible_files(b)
    # Two headers that no source includes together may define the same constant.
    defined_twice = _names_in(files_a - files_b) & _names_in(files_b - files_a)
    return bool(
        _file_local_names(a) & _names_in(files_b)
        or _file_local_names(b) & _names_in(files_a)
        or any(re.match("k[A-Z]", name) for name in defined_twice)
    )


def _batches(max_size: int) -> dict[str, list[Path]]:
    """The sources of each batch, by the batch's name. Each source joins the first that fits."""
    batches: dict[str, list[Path]] = {}
    for source in sorted([*ROOT.glob("runtime/**/*.cpp"), *ROOT.glob("plugins/deepmd/*.cpp")]):
        family = source.parent.name if source.parent.name in _SEPARATE_FOLDERS else "core"
        for number in itertools.count():
            batch = batches.setdefault(f"{family}{number}", [])
            if len(batch) < max_size and not any(_names_collide(source, other) for other in batch):
                batch.append(source)
                break
    return batches


def _edited_files() -> set[Path]:
    """The files with uncommitted changes. There are none outside a Git checkout."""
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        return set()
    command = ["git", "diff", "--name-only", "HEAD"]
    listing = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    return {ROOT / name for name in listing.splitlines()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("max_size", type=int, help="the maximum number of sources in a batch")
    edited = _edited_files()
    for name, batch in _batches(parser.parse_args().max_size).items():
        paths = " ".join(str(source.relative_to(ROOT)) for source in batch if source not in edited)
        if paths:
            print(f"set_source_files_properties({paths} PROPERTIES UNITY_GROUP {name})")


if __name__ == "__main__":
    main()
