"""Groups the C++ sources into batches for a unity build under the sanitizers.

Without optimisation, most of the compiler's time goes into the standard library's templates, which
a batch instantiates once. Two sources share a batch only if their file-local names do not collide.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# cmake/sanitize.cmake renames these in each source, so they never collide.
_RENAMED = {"add_kernels", "registration"}
# The folders whose sources are in a namespace or a target of their own.
_SEPARATE_FOLDERS = {"vector", "onednn", "spot_check", "bindings", "capi", "deepmd"}


def _declared_names(text: str) -> set[str]:
    """The names declared at namespace scope. Such lines are the ones that are not indented."""
    names = set()
    for line in re.findall(r"(?m)^(?!template|namespace|static_assert)[\w\[].*", text):
        names.update(re.findall(r"(?<![:\w])(\w+)(?:\(| =| ?\{| :|;|\[)", line)[:1])
        names.update(re.findall(r", (k[A-Z]\w*) =", line))
    for enumerators in re.findall(r"(?m)^enum \w+ \{([^}]*)\}", text):
        names.update(re.findall(r"\bk[A-Z]\w*", enumerators))
    if re.search(r"(?m)^using enum", text):
        names.update(re.findall(r"\bk[A-Z]\w*", text))
    return names - _RENAMED


@functools.cache
def _file_local_names(source: Path) -> set[str]:
    blocks = re.findall(r"(?ms)^namespace \{$(.*?)^\}  // namespace$", source.read_text())
    return _declared_names("".join(blocks))


@functools.cache
def _visible_files(source: Path) -> frozenset[Path]:
    """A source and the headers that it includes, directly or not."""
    headers = [
        folder / name
        for name in re.findall(r'#include "(.*)"', source.read_text())
        for folder in (source.parent, ROOT / "runtime")
    ]
    return frozenset([source]).union(*(_visible_files(path) for path in headers if path.is_file()))


@functools.cache
def _names_in(files: frozenset[Path]) -> set[str]:
    if len(files) == 1:
        return _declared_names(next(iter(files)).read_text())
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


def cmake_lines() -> Iterator[str]:
    families: dict[str, list[list[Path]]] = {}
    for source in sorted([*ROOT.glob("runtime/**/*.cpp"), *ROOT.glob("plugins/deepmd/*.cpp")]):
        family = source.parent.name if source.parent.name in _SEPARATE_FOLDERS else "core"
        batches = families.setdefault(family, [[]])
        batch = next(b for b in batches if not any(_names_collide(source, other) for other in b))
        if not batch:
            batches.append([])
        batch.append(source)
        name = f"{family}{batches.index(batch)}"
        yield f"set_source_files_properties([[{source}]] PROPERTIES UNITY_GROUP {name})\n"
