"""What training needs from a kind of descriptor. Each kind's `settings.py` defines `SETTINGS`.

Checkpoints store the names of these classes' fields: see `checkpoint.py`.
"""

from __future__ import annotations

import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.md import descriptors
from tenon.md.config import MAX_NEIGHBOURS, MAX_RCUT, DescriptorConfig, exclusion_matrix
from tenon.md.layers import MLPModule
from tenon.md.training.input_parser import (
    DECIMAL,
    InputSection,
    boolean,
    format_value,
    integer,
    list_of,
    non_negative,
    number,
    one_of,
    positive,
)
from tenon.md.training.nets import NetSettings, read_net
from tenon.md.training.type_embedding import TypeEmbeddingSettings

if TYPE_CHECKING:
    from tenon.md.training.statistics import DataStatistics

_AUTO_SEL_FACTOR = 1.1


class SettingsContext(NamedTuple):
    """What the reader of a descriptor's section gets besides that section."""

    # The section's `type`, in lower case.
    type: str
    # The default precision.
    precision: str
    # The section `model.type_embedding`, if the file has one.
    type_embedding: TypeEmbeddingSettings | None


class DescriptorSettings(ABC):
    """The section `model.descriptor` of an input file."""

    @classmethod
    @abstractmethod
    def read(cls, section: InputSection, context: SettingsContext) -> DescriptorSettings: ...

    @staticmethod
    @abstractmethod
    def describe(config: Any) -> dict[str, Any]:
        """Returns the keys that give an existing descriptor's architecture, as `read` parses them.

        The section `model.type_embedding`, if the kind needs one, is under that key.
        """

    @abstractmethod
    def architecture(self, num_types: int) -> dict[str, Any]:
        """Returns what `describe` gives for these settings. None stands for any value."""

    @abstractmethod
    def initialise(self, data: DataStatistics) -> DescriptorConfig:
        """Returns a descriptor with random weights, and with statistics from the data."""

    @abstractmethod
    def freeze(self, module: Any) -> None:
        """Stops the gradients of the weights of the kind's module that are not `trainable`."""

    @property
    @abstractmethod
    def parts(self) -> Sequence[LocalSettings]:
        """The parts of a hybrid descriptor, or else the descriptor itself."""


@dataclass(frozen=True)
class LocalSettings(NetSettings, DescriptorSettings):
    """The keys that all descriptors with a cutoff and embedding nets have."""

    type: str
    # The number of slots for each type, or for `auto` the factor on the largest neighbour count.
    # With `mixed_types` there is one number for all types.
    sel: tuple[int, ...] | float
    rcut: float
    rcut_smth: float
    exclude_types: tuple[tuple[int, ...], ...]
    set_davg_zero: bool
    env_protection: float

    mixed_types: ClassVar[bool] = False

    @classmethod
    def read_shared_keys(
        cls, section: InputSection, name: str, precision: str, set_davg_zero: bool = False
    ) -> dict[str, Any]:
        """Returns the values of this class's fields."""
        rcut = section.take("rcut", positive, 6.0)
        rcut_smth = section.take("rcut_smth", number, 0.5)
        if not rcut_smth < rcut <= MAX_RCUT:
            raise section.error(
                f"rcut is {rcut}. Use a length above rcut_smth ({rcut_smth}) and of at most "
                f"{MAX_RCUT:g} Å."
            )
        parse_sel = _parse_total_sel if cls.mixed_types else _parse_sel
        return {
            "type": name,
            "sel": section.take("sel", parse_sel, _AUTO_SEL_FACTOR),
            "rcut": rcut,
            "rcut_smth": rcut_smth,
            "exclude_types": section.take("exclude_types", parse_type_pairs, ()),
            "set_davg_zero": section.take("set_davg_zero", boolean, set_davg_zero),
            "env_protection": section.take("env_protection", non_negative, 0.0),
            **vars(read_net(section, (10, 20, 40), precision)),
        }

    @property
    def parts(self) -> Sequence[LocalSettings]:
        return (self,)

    @property
    def has_type_embedding(self) -> bool:
        """Whether the descriptor tells the types apart, so that all share one fitting net."""
        return False

    @property
    def tebd_size(self) -> int:
        """The number of last elements of the descriptor that are the atom's type embedding."""
        return 0

    @property
    def is_trainable(self) -> bool:
        return bool(self.trainable)

    @property
    def max_slots(self) -> int:
        return MAX_NEIGHBOURS

    def check_types(self, type_map: Sequence[str]) -> None:
        """Checks the keys that list types against the model's types."""
        has_list = isinstance(self.sel, tuple) and not self.mixed_types
        if has_list and np.size(self.sel) != len(type_map):
            raise self.error(describe_type_mismatch("sel", self.sel, type_map))
        if np.max(self.exclude_types, initial=0) >= len(type_map):
            raise self.error(describe_type_mismatch("exclude_types", self.exclude_types, type_map))

    def architecture(self, num_types: int) -> dict[str, Any]:
        return vars(self) | {
            "sel": self.sel if isinstance(self.sel, tuple) else None,
            "exclude_types": excluded_pairs(exclusion_matrix(self.exclude_types, num_types)),
        }

    def freeze(self, module: Any) -> None:
        self.freeze_layers(net for net in module.modules() if isinstance(net, MLPModule))

    def environment_fields(self, data: DataStatistics) -> dict[str, Any]:
        """Returns the fields of a new config that define its normalised environment matrix.

        The statistics have the shape (types, types, 4), or with `mixed_types` (types, 4).
        """
        sel = self._choose_sel(data)
        excluded = exclusion_matrix(self.exclude_types, data.num_types)
        mean, std = data.environment(self, sel, excluded)
        if not self.mixed_types:
            # An excluded pair needs a mean of 0, or the energy would jump as the neighbour crossed
            # the cutoff.
            mean = mean[:, None] * ~excluded[..., None]
            std = std[:, None].repeat(data.num_types, 1)
        return {
            "rcut": self.rcut,
            "rcut_smth": self.rcut_smth,
            "sel": sel,
            "env_mean": mean,
            "env_std": std,
            "excluded": excluded,
            "env_protection": self.env_protection,
        }

    def _choose_sel(self, data: DataStatistics) -> tuple[int, ...]:
        if isinstance(self.sel, tuple):
            sel = self.sel
        else:
            # `auto` scales the counts, and rounds them up to a multiple of 4.
            counts = data.max_neighbours(self.rcut, self.mixed_types)
            sel = tuple((int(count * self.sel) + 3) // 4 * 4 for count in counts)
        if not 0 < sum(sel) <= self.max_slots:
            raise self.error(
                f"sel comes to {list(sel)}, expected a sum of 1 to {self.max_slots}. Check sel and "
                "rcut, and that the coordinates are in Å."
            )
        return sel


def _settings_class(folder: str) -> type[DescriptorSettings]:
    module = importlib.import_module(f"{descriptors.__name__}.{folder}.settings")
    return module.SETTINGS  # type: ignore[no-any-return]


def read_descriptor(
    section: InputSection, precision: str, type_embedding: TypeEmbeddingSettings | None
) -> DescriptorSettings:
    name = section.take("type", one_of(*descriptors.TYPE_NAMES))
    folder = descriptors.TYPE_NAMES[name]
    if type_embedding and folder == "se_e2_a":
        folder = "se_a_ebd"
    context = SettingsContext(name, precision, type_embedding)
    settings = _settings_class(folder).read(section, context)
    if type_embedding and getattr(settings, "type_embedding", None) is None:
        raise section.error(
            f"type is {name}, and Tenon implements model.type_embedding only for se_e2_a, "
            "se_a_ebd_v2 and DPA-1. Remove that section, or train this model with DeePMD-kit."
        )
    return settings


def describe_descriptor(config: DescriptorConfig) -> dict[str, Any]:
    return _settings_class(descriptors.folder_of(config)).describe(config)


def describe_environment(config: Any) -> dict[str, Any]:
    """Returns the keys of `LocalSettings` that give a config's environment matrix."""
    return {
        "sel": config.sel,
        # A frozen TensorFlow graph stores these two as float32.
        "rcut": round(config.rcut, 5),
        "rcut_smth": round(config.rcut_smth, 5),
        "exclude_types": excluded_pairs(config.excluded),
        "env_protection": getattr(config, "env_protection", 0.0),
    }


def describe_sides(config: Any) -> dict[str, Any]:
    """Returns `type_one_side` for a config with a net for each type or for each pair of types."""
    # With one type, the two arrangements of the embedding nets are the same.
    if config.num_types == 1:
        return {}
    return {"type_one_side": len(config.embeddings) == config.num_types}


def describe_type_mismatch(key: str, value: Any, type_map: Sequence[str]) -> str:
    return (
        f"{key} is {format_value(value)}, which does not fit the model's {len(type_map)} types "
        f"({', '.join(type_map)}). Correct it, or correct model.type_map."
    )


def excluded_pairs(excluded: Array) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, np.argwhere(np.triu(excluded)).tolist()))


def read_axis_neuron(section: InputSection, neuron: Sequence[int]) -> int:
    axis_neuron = section.take("axis_neuron n_axis_neuron", integer(1), 4)
    if axis_neuron > neuron[-1]:
        raise section.error(
            f"axis_neuron is {axis_neuron}, above the last width in neuron ({neuron[-1]}). Lower "
            "it, or widen the last layer."
        )
    return axis_neuron


def _parse_auto_sel(value: Any, alternative: str) -> float:
    if not re.fullmatch(f"auto(:{DECIMAL})?", str(value)):
        raise ValueError(f'{alternative}, "auto" or "auto:1.2"')
    return positive(value.partition(":")[2] or _AUTO_SEL_FACTOR)


def _parse_sel(value: Any) -> tuple[int, ...] | float:
    if isinstance(value, list):
        return list_of(integer(0, MAX_NEIGHBOURS))(value)
    return _parse_auto_sel(value, "a list with a number for each type")


def _parse_total_sel(value: Any) -> tuple[int, ...] | float:
    if isinstance(value, str) and not value.isdecimal():
        return _parse_auto_sel(value, "a number")
    if isinstance(value, list):
        return (sum(list_of(integer(0, MAX_NEIGHBOURS))(value)),)
    return (integer(1, MAX_NEIGHBOURS)(value),)


def parse_type_pairs(value: Any) -> tuple[tuple[int, ...], ...]:
    def parse_pair(pair: Any) -> tuple[int, ...]:
        if not isinstance(pair, list) or len(pair) != 2:
            raise ValueError("a pair of types")
        return list_of(integer(0))(pair)

    return list_of(parse_pair)(value)
