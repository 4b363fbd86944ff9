"""Generates the type stubs, docs/ops.md and the C++ op schemas from the op table.

Run it as `python -m tools.derive`, or through `make derive`.
"""

import inspect
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tenon import _runtime
from tenon.core import dtypes
from tenon.core.files import replace_atomically
from tenon.cuda.backend import select_runner
from tenon.dispatch.op import OP_TABLE, TENSOR_METHODS, InPlaceOp, Op
from tenon.dispatch.primitive import FusedOp
from tenon.nn import functional
from tools import op_schemas
from tools.public import parameters_of
from tools.reference import row, summary_of

ROOT = Path(__file__).parent.parent
NOTICE = "Derived from the op table by `make derive`. Do not edit."

_IMPORTS = """
import builtins
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tenon._runtime import TensorBase
from tenon.autograd.hooks import RemovableHandle
from tenon.core.device import Device, MemoryFormat, TensorLayout
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.ops.generator import Generator
from tenon.ops.reductions import Selected
from tenon.ops.solvers import SignAndLogDet
"""
# The type that a stub gives for each annotation of an op's function.
_STUB_TYPES = {
    "Array": "Tensor | float",
    "Operand": "Tensor | float",
    "Ints": "int | Sequence[int]",
    "Shape": "Sequence[int]",
    "Data": "Any",
    "Mask": "Tensor",
    "Indices": "Tensor",
}
# Each pair is an alias, and the parameter that it stands for.
_KEYWORD_ALIASES = [
    ("axis", "dim"),
    ("dim", "axis"),
    ("keepdims", "keepdim"),
    ("start_axis", "start_dim"),
    ("stop_axis", "end_dim"),
]
# docs/ops.md explains these once, instead of listing them for each op.
_IMPLIED_PARAMETERS = ("out", "requires_grad", "device", "layout", "pin_memory")
_DTYPE_GROUPS = {
    dtypes.DTYPES: "all",
    dtypes.NUMBERS: "numbers",
    dtypes.FLOATS: "floats",
    dtypes.INTEGERS: "integers",
    dtypes.INTEGRAL: "integers, bool",
    (dtypes.int64, *dtypes.FLOATS): "int64, floats",
}


class _Unquoted(str):
    """A string that `inspect.Signature` prints without quotes."""

    __repr__ = str.__str__


def _stub_type(annotation: Any, in_class: bool) -> _Unquoted:
    text = annotation if isinstance(annotation, str) else annotation.__name__
    text = re.sub(r"\w+", lambda word: _STUB_TYPES.get(word[0], word[0]), text)
    # In the class, the methods `int`, `float` and `bool` shadow the built-in types.
    return _Unquoted(re.sub(r"\b(int|float|bool)\b", r"builtins.\1", text) if in_class else text)


def _stub_signature(entry: Any, in_class: bool) -> inspect.Signature:
    """The signature of a function or method in a stub, with its keyword aliases."""
    signature = inspect.signature(entry)
    parameters = [p for p in signature.parameters.values() if not in_class or p.name != "out"]
    for alias, name in _KEYWORD_ALIASES if isinstance(entry, Op | InPlaceOp) else ():
        p = signature.parameters.get(name)
        if p and p.default is not p.empty:
            parameters.append(p.replace(name=alias, kind=p.KEYWORD_ONLY))
    for index, p in enumerate(parameters):
        has_literal_default = p.default is p.empty or isinstance(
            p.default, int | float | str | None
        )
        default = p.default if has_literal_default else _Unquoted("...")
        parameters[index] = p.replace(
            annotation=_stub_type(p.annotation, in_class), default=default
        )
    if in_class:
        parameters[0] = parameters[0].replace(name="self", annotation=signature.empty)
    returned = "Tensor" if signature.return_annotation == "Array" else signature.return_annotation
    return signature.replace(
        parameters=parameters, return_annotation=_stub_type(returned, in_class)
    )


def _stub_definition(name: str, entry: Any, in_class: bool) -> str:
    lines = []
    if isinstance(entry, property):
        lines, entry = ["@property"], entry.fget
    summary = (inspect.getdoc(entry) or "").partition("\n")[0]
    is_operator = name.startswith("__")
    body = f'\n    """{summary}"""' if summary and not is_operator else " ..."
    ignore = "  # type: ignore[override]" if name in ("__eq__", "__ne__") else ""
    text = "\n".join([*lines, f"def {name}{_stub_signature(entry, in_class)}:{body}{ignore}"])
    return re.sub(r"(?m)^", "    ", text) if in_class else text


def _format_stub(path: str, lines: list[str]) -> str:
    """Join a stub's lines, remove its unused imports, and format it with ruff."""
    text = "\n".join([f"# {NOTICE}", _IMPORTS, *lines, ""])
    for task in (["check", "--fix-only", "--select=F401,I,RUF022", "--quiet"], ["format"]):
        command = [sys.executable, "-m", "ruff", *task, "--stdin-filename", path]
        text = subprocess.check_output(command, input=text, text=True, cwd=ROOT)
    return text


def _public_functions() -> dict[str, Op[Any]]:
    return dict(
        sorted((n, op) for op in OP_TABLE.values() if op.home != "method" for n in op.names)
    )


def function_stubs() -> list[str]:
    exported = [name for name, op in _public_functions().items() if op.home in (None, "function")]
    return [
        f"__all__ = {exported}",
        *(_stub_definition(*item, False) for item in _public_functions().items()),
    ]


def functional_stubs() -> list[str]:
    names = sorted(functional.__all__)
    return [f"from tenon.ops import {', '.join(names)}", f"__all__ = {names}"]


def method_stubs() -> list[str]:
    methods = (
        _stub_definition(name, TENSOR_METHODS[name], True) for name in sorted(TENSOR_METHODS)
    )
    return ["class Methods(TensorBase):", *methods]


def _kernel_rows() -> Iterator[str]:
    onednn = _runtime.kernel_names(_runtime.Backend.onednn)
    for op in op_schemas.built_in_primitives():
        if not op.is_view:
            kind = "fused" if isinstance(op, FusedOp) else "primitive"
            cells = [
                f"`{op.name}`",
                kind,
                _DTYPE_GROUPS.get(tuple(op.dtypes)) or ", ".join(x.name for x in op.dtypes),
                "yes" if op.name in onednn else "",
                select_runner(op)[0],
            ]
            yield row(*cells)


def _op_rows() -> Iterator[str]:
    homes = {None: "`tn`, method", "function": "`tn`", "method": "method", "functional": "`F`"}
    homes["linalg"] = "`tn.linalg`"
    for op in sorted((op for op in OP_TABLE.values() if op.names), key=lambda op: op.name):
        parameters = [
            word for word in parameters_of(op) if word.partition("=")[0] not in _IMPLIED_PARAMETERS
        ]
        call = f"{op.name}({', '.join(parameters).removesuffix(', *')})"
        names = ", ".join(f"`{name}`" for name in [call, *op.names[1:]])
        home = homes[op.home]
        if op.home is None and op.name in functional.__all__:
            home += ", `F`"
        yield row(names, home, "yes" if op.in_place else "", summary_of(op))


def support_table() -> str:
    return "\n".join(
        [
            f"<!-- {NOTICE} -->",
            "# Ops",
            "",
            "`F` is `tn.nn.functional`. An op with an in-index form has it as the method `name_`.",
            "A function that gives one tensor also takes `out`, and one that makes a new tensor",
            "takes `requires_grad`, `device`, `layout` and `pin_memory`.",
            "",
            "| Op | Where | In index | What it gives |",
            "|---|---|---|---|",
            *_op_rows(),
            "",
            "## Kernels",
            "",
            "Every op is made of these and of views. Each has a native kernel and a reference for",
            "all of its dtypes. oneDNN runs the marked ones in float32, and in bfloat16 where the",
            "CPU has it, unless it [declines](backends.md).",
            "",
            "The last column says how [the CUDA backend](cuda.md) computes each. **That backend",
            "has not been run on a GPU.**",
            "",
            "| Kernel | Kind | Dtypes | oneDNN | CUDA |",
            "|---|---|---|---|---|",
            *_kernel_rows(),
            "",
        ]
    )


def derived_files() -> dict[str, str]:
    """The text of each generated file, by path. docs/ops.md needs a build with oneDNN."""
    stubs = {
        "src/tenon/ops/__init__.pyi": function_stubs,
        "src/tenon/nn/functional.pyi": functional_stubs,
        "src/tenon/core/methods.pyi": method_stubs,
    }
    files = {path: _format_stub(path, lines()) for path, lines in stubs.items()}
    files[op_schemas.PATH] = op_schemas.op_schemas(NOTICE)
    if _runtime.kernel_names(_runtime.Backend.onednn):
        files["docs/ops.md"] = support_table()
    return files


if __name__ == "__main__":
    for path, text in derived_files().items():
        with replace_atomically(ROOT / path) as file:
            file.write(text.encode())
