"""The table of Paddle's ops under both spellings, which the modules in `operators` fill.

A function's signature is that of the op in PIR: its inputs by position and its attributes by name.
Its defaults are those of the attributes that an old `.pdmodel` lacks. A spelling gives the rest:

    "sum = reduce_sum: X dim -> Out; keepdim=keep_dim"

- Before "=" are the op's names in PIR, and after it those in a `.pdmodel`. Without "=" they agree.
- After ":" is where a `.pdmodel` holds each input: in a slot or an attribute. Of alternatives such
  as "ShapeTensor|shape", the first that is present counts. The default is "X".
- After "->" are the slots of the outputs. The default is "Out". Further outputs are dropped.
- After ";" are the attributes that have another name in a `.pdmodel`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

from tenon.core.tensor import Tensor
from tenon.importers import example_run, values
from tenon.importers.op_table import OpConverter
from tenon.importers.shape_tensors import ShapeTensor
from tenon.importers.values import EdgeValue, is_from_data, single, to_list, to_tensor

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class PaddleOp:
    converter: OpConverter
    # For each input, the slots and attributes of a `.pdmodel` that may hold it.
    input_slots: Sequence[Sequence[str]]
    output_slots: Sequence[str]
    # Maps an attribute's name in a `.pdmodel` to its name in PIR.
    renames: Mapping[str, str]
    # Whether it only moves the elements of its first input, which a trace can follow for shapes.
    moves_elements: bool


PIR_OPS: dict[str, PaddleOp] = {}
PDMODEL_OPS: dict[str, PaddleOp] = {}


def operator(*spellings: str, moves_elements: bool = False) -> Callable[[F], F]:
    def declare(function: F) -> F:
        for spelling in spellings:
            text, _, renames = spelling.partition(";")
            text, _, outputs = text.partition("->")
            names, _, inputs = text.partition(":")
            op = PaddleOp(
                OpConverter(function, since=1, when=None, max_outputs=None),
                [slot.split("|") for slot in inputs.split() or ["X"]],
                outputs.split() or ["Out"],
                {old: new for new, old in (pair.split("=") for pair in renames.split())},
                moves_elements,
            )
            PIR_OPS.update(dict.fromkeys(names.split("=")[0].split(), op))
            PDMODEL_OPS.update(dict.fromkeys(names.split("=")[-1].split(), op))
        return function

    return declare


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def to_tensor_list(value: EdgeValue) -> list[Tensor]:
    return list(map(to_tensor, as_list(value)))


def _to_numbers(value: EdgeValue) -> list[Any]:
    """The elements of constants, tensors or a list of both. One from data stays a tensor."""
    elements: list[Any] = []
    for item in as_list(value):
        if is_from_data(item):
            elements += values.to_scalars(item)
        else:
            elements += to_list(item) if isinstance(item, Tensor | ShapeTensor) else as_list(item)
    return elements


def _to_sizes(value: EdgeValue) -> list[Any]:
    sizes = []
    for element in _to_numbers(value):
        if isinstance(element, Tensor):
            sizes.append(example_run.size_from_tensor(element))
        else:
            # An example run takes every tensor for data, so a trace must count this size too.
            example_run.skip_size()
            sizes.append(int(element) if isinstance(element, float) else element)
    return sizes


def _to_ints(value: EdgeValue) -> list[int]:
    return [int(element) for item in as_list(value) for element in values.to_list(item)]


# The forms in which a function asks for an input. Paddle passes most options as tensors, and all of
# these but `Tensors` take either a tensor or an attribute. A size may be a symbol.
Tensors: TypeAlias = Annotated[list[Tensor], to_tensor_list]
Numbers: TypeAlias = Annotated[list[Any], _to_numbers]
Number: TypeAlias = Annotated[Any, lambda value: single(_to_numbers(value))]
Sizes: TypeAlias = Annotated[Sequence[Any], _to_sizes]
Size: TypeAlias = Annotated[Any, lambda value: single(_to_sizes(value))]
Ints: TypeAlias = Annotated[Sequence[int], _to_ints]
Int: TypeAlias = Annotated[int, lambda value: single(_to_ints(value))]
