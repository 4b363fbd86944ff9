"""Groups the C++ sources into batches that each compile as one file.

Unoptimised, most of the compiler's time goes into the standard library's templates, which a batch
shares. What one of its sources keeps private must be unknown to all the others.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# cmake/sanitize.cmake gives each source its own of these.
_RENAMED = {"add_kernels", "file"}
# The folders whose sources are in a namespace or a target of their own.
_APART = {"vector", "onednn", "bindings", "capi", "deepmd"}


def _declared(text: str) -> set[str]:
    """The names at namespace scope, which clang-format does not indent."""
    names = set()
    for line in re.findall(r"(?m)^(?!template|namespace|static_assert)[\w\[].*", text):
        names.update(re.findall(r"(?<![:\w])(\w+)(?:\(| =| ?\{| :|;|\[)", line)[:1])
        names.update(re.findall(r", (k[A-Z]\w*) =", line))
    if re.search(r"(?m)^using enum", text):
        names.update(re.findall(r"\bk[A-Z]\w*", text))
    return names - _RENAMED


@functools.cache
def _private(source: Path) -> set[str]:
    blocks = re.findall(r"(?ms)^namespace \{$(.*?)^\}  // namespace$", source.read_text())
    return _declared("".join(blocks))


@functools.cache
def _known(source: Path) -> set[str]:
    text = source.read_text()
    headers = [
        folder / name
        for name in re.findall(r'#include "(.*)"', text)
        for folder in (source.parent, ROOT / "runtime")
    ]
    return _declared(text).union(*(_known(path) for path in headers if path.is_file()))


def _clash(a: Path, b: Path) -> bool:
    return bool(_private(a) & _known(b) or _private(b) & _known(a))


def cmake_lines() -> Iterator[str]:
    families: dict[str, list[list[Path]]] = {}
    for source in sorted([*ROOT.glob("runtime/**/*.cpp"), *ROOT.glob("plugins/deepmd/*.cpp")]):
        family = source.parent.name if source.parent.name in _APART else "core"
        batches = families.setdefault(family, [[]])
        batch = next(b for b in batches if not any(_clash(source, other) for other in b))
        if not batch:
            batches.append([])
        batch.append(source)
        name = f"{family}{batches.index(batch)}"
        yield f"set_source_files_properties([[{source}]] PROPERTIES UNITY_GROUP {name})\n"
