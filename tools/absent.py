"""Rewrites the end of docs/from-pytorch.md, which lists PyTorch's names that Tenon lacks.

Run it as `python -m tools.absent`, or through `make derive`.
"""

import operator
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

import tenon
from tenon.core.files import replace_atomically

PAGE = Path(__file__).parent.parent / "docs" / "from-pytorch.md"
NOTICE = "<!-- The rest of this page is derived by `make derive`. Do not edit. -->"
# The modules and classes that are compared name by name. The empty path is the top level.
NAMESPACES = (
    "",
    "Tensor",
    "nn",
    "nn.Module",
    "nn.functional",
    "nn.init",
    "nn.utils",
    "nn.utils.rnn",
    "linalg",
    "optim",
    "optim.lr_scheduler",
    "autograd",
    "distributions",
    "utils.data",
)


def _resolve(library: ModuleType, path: str) -> Any:
    return operator.attrgetter(path)(library) if path else library


def _is_documented(value: Any) -> bool:
    """Whether `value` is a function, a class or a property of PyTorch's that has a docstring."""
    is_routine = callable(value) or hasattr(value, "__get__")
    origin = getattr(value, "__module__", None) or "torch"
    return is_routine and origin.startswith("torch") and bool(value.__doc__)


def absent_names(path: str) -> list[str]:
    """The public, documented names in one of PyTorch's namespaces that Tenon's lacks."""
    theirs, ours = _resolve(torch, path), _resolve(tenon, path)
    # Classes and some of the modules have no `__all__`.
    names = {name for name in getattr(theirs, "__all__", dir(theirs)) if name[0] != "_"}
    absent = {
        name
        for name in names
        if not hasattr(ours, name) and _is_documented(getattr(theirs, name, None))
    }
    # An in-place form goes without saying if its op is absent, and so does a method.
    absent -= {f"{name}_" for name in absent}
    if path == "Tensor":
        absent -= set(absent_names(""))
    return sorted(absent, key=lambda name: (name.lower(), name))


def _section() -> Iterator[str]:
    yield from (NOTICE, "")
    version = torch.__version__.partition("+")[0]
    yield f"These are the documented names of PyTorch {version} that Tenon lacks."
    yield "Where a function is absent, so are its method and its in-place form."
    for path in NAMESPACES:
        if names := absent_names(path):
            yield from ("", f"### `{f'torch.{path}'.rstrip('.')}`", "")
            yield textwrap.fill(", ".join(f"`{name}`" for name in names), width=120)


def page() -> str:
    return PAGE.read_text().partition(NOTICE)[0] + "\n".join([*_section(), ""])


if __name__ == "__main__":
    text = page()
    with replace_atomically(PAGE) as file:
        file.write(text.encode())
