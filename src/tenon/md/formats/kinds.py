"""Names the kinds of DeePMD-kit model that Tenon does not implement, as their users know them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tenon.md.descriptors import TYPE_NAMES

_MAX_LISTED = 4
_MAX_NAME_LENGTH = 40
# For each section of a model, the values of its `type` that Tenon implements.
_SUPPORTED_TYPES = {
    "model": ("standard", "ener", "zbl"),
    "descriptor": tuple(TYPE_NAMES),
    "fitting_net": ("ener",),
}
# Maps a pattern for a `type`, in any section, to the name that its paper and users give it.
_COMMON_NAMES = {
    "dpa2": "DPA-2",
    "dpa3": "DPA-3",
    "(dpa4|sezm).*": "DPA-4",
    "pairwise_dprc": "DPRc",
    "dipole_charge": "DPLR",
    "(global_)?polar": "polarizability",
    "dos": "density of states",
}
# Keys of a model that hold other models, or a list or a dictionary of them.
_NESTED_KEYS = ("backbone_model", "qm_model", "qmmm_model", "models", "model_dict")


def unsupported_kind(model: Any) -> str | None:
    """Describes `model`, as in "a model with spin", or returns None if Tenon may run it.

    `model` is that section of a training input or of a `.dp` file. It may be malformed.
    """
    model = _mapping(model)
    features = list(_features(model))
    for key in _NESTED_KEYS:
        nested = model.get(key)
        if key == "model_dict":
            nested = list(_mapping(nested).values())
        elif model.get("type") == "zbl" and isinstance(nested, list):
            # The second model is the table.
            nested = nested[:1]
        for part in nested if isinstance(nested, list) else [nested]:
            features += _features(_mapping(part))
    # The tasks of a multi-task model refer by name to the sections that they share.
    for name, section in _mapping(model.get("shared_dict")).items():
        features += _type_feature("fitting_net" if "fit" in str(name) else "descriptor", section)
    if not features:
        return None
    *others, last = list(dict.fromkeys(features))[:_MAX_LISTED]
    return f"a model with {', '.join(others)} and {last}" if others else f"a model with {last}"


def _mapping(value: Any) -> Mapping[Any, Any]:
    return value if isinstance(value, Mapping) else {}


def _features(model: Mapping[str, Any]) -> Iterator[str]:
    if model.get("model_dict"):
        yield "several tasks (model_dict)"
    yield from _type_feature("model", model)
    yield from _type_feature("descriptor", model.get("descriptor"))
    yield from _type_feature("fitting_net", model.get("fitting_net") or model.get("fitting"))
    if model.get("modifier"):
        yield f"the modifier {_describe_type(model['modifier'])}".rstrip()
    if model.get("spin") not in (None, ""):
        yield "spin"


def _type_feature(section: str, options: Any) -> Iterator[str]:
    name = _mapping(options).get("type")
    if not name or not isinstance(name, str):
        return
    parts = options.get("list")
    if name.lower() in _SUPPORTED_TYPES[section]:
        for part in parts if isinstance(parts, list) else ():
            yield from _type_feature(section, part)
        return
    title = {"model": "model type", "fitting_net": "fitting net"}.get(section, section)
    feature = f"the {title} {_describe_type(options)}"
    if isinstance(parts, list):
        feature += f" ({' + '.join(map(_describe_type, parts[:_MAX_LISTED]))})"
    yield feature


def _describe_type(options: Any) -> str:
    name = _mapping(options).get("type")
    name = name[:_MAX_NAME_LENGTH] if isinstance(name, str) else ""
    for pattern, common_name in _COMMON_NAMES.items():
        if re.fullmatch(pattern, name, re.IGNORECASE):
            return f"{name} ({common_name})"
    return name
