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
    if re.search(r"(?m)^using enum", text):
        names.update(re.findall(r"\bk[A-Z]\w*", text))
    return names - _RENAMED


@functools.cache
def _file_local_names(source: Path) -> set[str]:
    blocks = re.findall(r"(?ms)^namespace \{$(.*?)^\}  // namespace$", source.read_text())
    return _declared_names("".join(blocks))


@functools.cache
def _visible_names(source: Path) -> set[str]:
    text = source.read_text()
    headers = [
        folder / name
        for name in re.findall(r'#include "(.*)"', text)
        for folder in (source.parent, ROOT / "runtime")
    ]
    return _declared_names(text).union(
        *(_visible_names(path) for path in headers if path.is_file())
    )


def _names_collide(a: Path, b: Path) -> bool:
    return bool(
        _file_local_names(a) & _visible_names(b) or _file_local_names(b) & _visible_names(a)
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
