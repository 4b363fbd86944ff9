"""Writes the op table as the C++ `OpSchema`s with which the runtime validates graphs."""

from typing import Any

from tenon.core import dtypes
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.primitive import IMPLIED_ATTRIBUTES, Primitive
from tenon.ops.custom_base import CustomOp
from tenon.ops.layout_rules import elementwise_bool

PATH = "runtime/kernel/op_schemas.inc"

_ATTRIBUTE_TYPES = {
    "int": "integer",
    "bool": "integer",
    "float": "number",
    "str": "string",
    "Shape": "integers",
    "Sequence[float]": "floats",
}
_OVERWRITES = {"any": "any_input", "first": "first_input", "state": "state"}
_CPP_DTYPES = ("b8", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64")
_NAMED_DTYPE_SETS = {
    dtypes.DTYPES: "kAll",
    dtypes.NUMBERS: "kNumbers",
    dtypes.FLOATS: "kFloats",
    dtypes.INTEGERS: "kIntegers",
}


def built_in_primitives() -> list[Primitive[Any]]:
    """The ops that the runtime itself implements, sorted by name."""
    primitives = [op for op in OP_TABLE.values() if isinstance(op, Primitive)]
    return sorted((op for op in primitives if not isinstance(op, CustomOp)), key=lambda op: op.name)


def _braced(items: Any) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _quoted(words: Any) -> str:
    return _braced(f'"{word}"' for word in words)


def _dtype_set(members: Any) -> str:
    return f"dtype_set({_braced(f'DType::{_CPP_DTYPES[dtype.code]}' for dtype in members)})"


def _input_arity(op: Primitive[Any]) -> str:
    if op.parameters.variadic:
        return _braced([len(op.roles), "kUnbounded"])
    optional = sum(op.parameters.annotations[name].endswith(" | None") for name in op.roles)
    return _braced([len(op.roles) - optional, len(op.roles)])


def _output_arity(op: Primitive[Any]) -> str:
    if op.options.get("variadic_outputs"):
        return _braced([1, "kUnbounded"])
    count = op.parameters.annotations["return"].count(",") + 1
    return _braced([count, count])


def _attribute(op: Primitive[Any], name: str, annotation: str) -> str:
    if annotation not in _ATTRIBUTE_TYPES:
        raise TypeError(
            f"{op.name}: the attribute '{name}' is annotated {annotation}, which a file cannot "
            f"store. Use one of {', '.join(_ATTRIBUTE_TYPES)}."
        )
    fields = [f'.name = "{name}"', f".type = AttributeType::{_ATTRIBUTE_TYPES[annotation]}"]
    if name in op.choices:
        fields.append(f".choices = {_quoted(op.choices[name])}")
    if name in op.frozen_defaults:
        fields.append(f".frozen_default = {int(op.frozen_defaults[name])}")
    return _braced(fields)


def _schema(op: Primitive[Any]) -> str:
    """One initializer. It leaves out the fields that have their default values."""
    options: dict[str, Any] = dict(op.options)
    input_names = list(op.roles)
    data_inputs = [index for index, role in enumerate(op.roles.values()) if role == "data"]
    fields = {
        "version": op.version,
        "inputs": _input_arity(op),
        "outputs": _output_arity(op),
        "dtypes": _NAMED_DTYPE_SETS.get(tuple(op.dtypes)) or _dtype_set(op.dtypes),
    }
    if data_inputs:
        fields["data_input"] = data_inputs[0]
    if op.stored_attributes:
        attributes = [_attribute(op, *item) for item in op.stored_attributes.items()]
        fields["attributes"] = "{\n       " + ",\n       ".join(attributes) + "}"
    if op.overwrites:
        fields["overwrites"] = f"Overwrites::{_OVERWRITES[op.overwrites]}"
    if "on_empty" in options:
        fields["on_empty"] = f"OnEmpty::{options['on_empty']}"
    if "on_empty_input" in options:
        fields["on_empty_input"] = input_names.index(options["on_empty_input"])
    flags = {
        "is_view": op.is_view,
        "is_pointwise": op.is_pointwise,
        "returns_bool": op.rule is elementwise_bool,
        "streams_inputs": options.get("streams_inputs"),
    }
    fields |= {name: "true" for name, is_set in flags.items() if is_set}
    lines = [f'.name = "{op.name}"', *(f".{name} = {value}" for name, value in fields.items())]
    return "    {" + ",\n     ".join(lines) + "},"


def op_schemas(notice: str) -> str:
    """The text of the file that `runtime/kernel/schema.cpp` includes."""
    dtype_sets = [
        f"constexpr DTypeSet {name} = {_dtype_set(members)};"
        for members, name in _NAMED_DTYPE_SETS.items()
    ]
    lines = [
        f"// {notice}",
        "",
        *dtype_sets,
        "",
        f"constexpr const char* kImpliedAttributes[]{_quoted(IMPLIED_ATTRIBUTES)};",
        "",
        "// Sorted by name.",
        "std::vector<OpSchema> make_schemas() {",
        "  return {",
        *map(_schema, built_in_primitives()),
        "  };",
        "}",
    ]
    return "\n".join(lines) + "\n"
