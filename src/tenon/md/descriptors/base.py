"""What a kind of descriptor implements. Its config derives from `config.DescriptorConfig`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tenon import nn
from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.md.config import DescriptorConfig


class Acceleration(NamedTuple):
    """What `Descriptor.accelerate` may do."""

    # Whether it may build tables of the nets. Tables that the config has are used in any case.
    builds_tables: bool
    # Whether the user asked for tables, and so must be warned if there can be none.
    requests_tables: bool
    # Whether the result may be a shorter descriptor, which `fold_weight` then makes up for.
    may_narrow: bool


class Descriptor(nn.Module):
    """Maps a block of neighbours to one descriptor for each atom. Its parameters are the weights.

    A subclass is constructed from its config and a precision, "float64" or "float32".
    """

    # Whether this module runs on tables instead of its embedding nets.
    is_tabulated = False

    def forward(self, block: Any) -> Tensor:
        """Returns the (rows, output_size) descriptors, in the module's precision.

        `block` is a `MixedBlock` or a `TypedBlock`, as the config's `layout` says. Training
        differentiates the result by `block.vectors`, and that gradient by the parameters.
        """
        raise NotImplementedError

    def to_config(self) -> DescriptorConfig:
        """Returns the config with the module's current weights."""
        raise NotImplementedError

    def accelerate(self, options: Acceleration) -> Descriptor | None:
        """Returns a faster module for inference, such as one on tables, or None if there is none.

        The result needs only `forward`, its gradient by the vectors, and the two methods below.
        """
        return None

    def uncovered_rows(self, block: Any) -> Tensor | None:
        """Returns which atoms, as (rows,) bools, this accelerated module leaves to the original.

        Its `forward` must still give finite values for them. None means that it covers all atoms.
        """
        return None

    def fold_weight(self, atom_type: int | None, weight: Array) -> Array:
        """Adapts a fitting net's first matrix to this accelerated module's shorter descriptor.

        `weight` has a row for each element of the original descriptor. `atom_type` is None in the
        mixed layout. A module that did not narrow the descriptor returns `weight` itself.
        """
        return weight

    def plan_batch(self, blocks: Sequence[Any]) -> Any:
        """Looks at a training batch, eagerly, and returns the argument of `following_plan`.

        The plan is None or nested sequences of tensors, which a compiled step takes as inputs.
        """
        return None

    def following_plan(self, plan: Any) -> contextlib.AbstractContextManager[None]:
        """Within this context, `forward` may use a faster form that is exact for that batch."""
        return contextlib.nullcontext()


class ReadContext(NamedTuple):
    """What the reader of one part of a serialised model gets besides that part."""

    # The model's type names. It is empty if the file has none.
    type_map: Sequence[str]
    # The reader adds the dtype of each weight matrix. The potential runs in the widest of them.
    precisions: set[str]


class WriteContext(NamedTuple):
    type_map: Sequence[str]
    precision: str


class DescriptorKind(NamedTuple):
    """One entry of the table in `descriptors/__init__.py`."""

    config: type[DescriptorConfig]
    module: Callable[[Any, str], Descriptor]
    # Reads `model["descriptor"]` of DeePMD-kit's serialised model.
    read: Callable[[Mapping[str, Any], ReadContext], DescriptorConfig]
    # Returns that dictionary, and the `descriptor` section of a training input that describes it.
    write: Callable[[Any, WriteContext], tuple[dict[str, Any], dict[str, Any]]]
