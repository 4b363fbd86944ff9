"""Matches an op's inputs and attributes with the parameters of its function in the table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenon.importers.interpreter import BoundNode
from tenon.importers.op_table import ImportedNode
from tenon.importers.shape_arithmetic import movement_rule
from tenon.importers.values import EdgeValue, to_tensor
from tenon.paddle import operators  # noqa: F401
from tenon.paddle.op_table import PDMODEL_OPS, PIR_OPS, PaddleOp, to_tensor_list
from tenon.paddle.program import DTYPES, Op, element_type_name

# Attributes that do not change a result of inference: hints for kernels, devices and tools, and
# settings for training. Any other attribute that a function lacks must be false, zero or empty.
_IGNORED_ATTRIBUTES = """
    use_mkldnn use_onednn mkldnn_data_type onednn_data_type use_cudnn use_quantizer use_addto
    workspace_size_MB exhaustive_search force_cpu place place_type data_format struct_name name
    Scale_in Scale_out Scale_in_eltwise Scale_weights Scale_x Scale_y fuse_brelu_threshold
    with_quant_attr out_threshold infer_flags in_dtype is_test momentum use_global_stats seed
    fix_seed is_sparse sparse remote_prefetch stop_gradient persistable deterministic stable sorted
    x_data_format y_data_format op_dist_attr chunk_id entry table_class
"""
_IGNORED = frozenset(_IGNORED_ATTRIBUTES.split())
_UNSET_DTYPES = (-1, "Undefined", "undefined", "Undefined(ALL_DTYPE)")


class UnsupportedOpError(Exception):
    """The message gives the reason, and is empty for an unknown op."""


class _Variables(list[str]):
    """An argument that consists of values of the graph, and is not a constant."""


def _to_dtype(value: Any) -> Any:
    if value in _UNSET_DTYPES:
        return None
    name = element_type_name(value) if isinstance(value, int) else value
    if name not in DTYPES:
        raise UnsupportedOpError(f"on {name}")
    return DTYPES[name]


def _input_names(entry: PaddleOp) -> list[str]:
    parameters = entry.converter.signature.parameters.values()
    return [each.name for each in parameters if each.kind < each.KEYWORD_ONLY]


def _collect_arguments(op: Op, entry: PaddleOp, is_pir: bool) -> dict[str, Any]:
    """The op's inputs and attributes, under the names that the function has for them."""
    slots = {slot: _Variables(names) for slot, names in op.inputs.items() if names}
    attributes = dict(op.attributes)
    arguments: dict[str, Any] = {}
    for index, name in enumerate(_input_names(entry)):
        keys: Sequence[Any] = [index] if is_pir else next(iter(entry.input_slots[index:]), [])
        found = [slots.pop(key) for key in keys if key in slots]
        found += [attributes.pop(key) for key in keys if key in attributes]
        if found:
            arguments[name] = found[0]
    if slots:
        raise UnsupportedOpError(f"with its input {next(iter(slots))}")
    for name, value in attributes.items():
        name = name if is_pir else entry.renames.get(name, name)
        if value == [] and name == "values":
            # Several attributes of an old file have this name in PIR, and only one has the values.
            continue
        if name in entry.converter.signature.parameters:
            arguments.setdefault(name, _to_dtype(value) if name.endswith("dtype") else value)
        elif value and name not in _IGNORED and value not in _UNSET_DTYPES:
            raise UnsupportedOpError(f"with the attribute {name}")
    return arguments


class OpBinding:
    """An op with its function. The constructor raises `UnsupportedOpError` if there is none."""

    def __init__(self, op: Op, is_pir: bool) -> None:
        entry = (PIR_OPS if is_pir else PDMODEL_OPS).get(op.type)
        if entry is None:
            raise UnsupportedOpError
        self._op = op
        self._entry = entry
        self._arguments = _collect_arguments(op, entry, is_pir)
        if reason := entry.converter.find_unsupported(self._describe([], self._arguments)):
            raise UnsupportedOpError(reason)
        slots = range(len(entry.output_slots)) if is_pir else entry.output_slots
        # The variables that the op assigns. An output that it leaves out has the name "".
        self.outputs = [name for slot in slots for name in op.outputs.get(slot) or [""]]

    def _describe(self, inputs: Sequence[str], attributes: Mapping[str, Any]) -> ImportedNode:
        return ImportedNode(self._op.type, "", inputs, [], attributes)

    @property
    def inputs(self) -> list[str]:
        arguments = self._arguments.values()
        return [name for each in arguments if isinstance(each, _Variables) for name in each]

    def find_constant(self) -> Any:
        """The op's result as a number or a list, if it is one that can stand for an attribute."""
        arguments = self._arguments
        if self.inputs or self._op.type not in ("full", "full_int_array", "fill_constant"):
            return None
        if self._op.type == "full_int_array":
            return list(arguments["value"])
        is_single = list(arguments.get("shape", ())) in ([], [1])
        return self._entry.converter.function(**arguments).item() if is_single else None

    def bind(
        self, values: Mapping[str, str], constants: Mapping[str, Any], outputs: Sequence[str]
    ) -> BoundNode:
        """`values` has the graph's value for each variable, and `constants` the known values."""
        function = self._entry.converter.function
        names = _input_names(self._entry)
        input_converters = self._entry.converter.input_converters(self._describe(names, {}))
        converters = dict(zip(names, input_converters, strict=True))
        inputs: list[str] = []
        # The items of each of the function's inputs. None stands for the node's next input.
        layout: dict[str, list[Any]] = {}
        attributes = {}
        for name, argument in self._arguments.items():
            if isinstance(argument, _Variables):
                takes_constants = converters[name] not in (None, to_tensor, to_tensor_list)
                items = [values[variable] for variable in argument]
                layout[name] = [constants.get(x) if takes_constants else None for x in items]
                inputs += [x for x, known in zip(items, layout[name], strict=True) if known is None]
            elif name in converters:
                layout[name] = [argument]
            else:
                attributes[name] = argument

        def call(*operands: EdgeValue) -> Any:
            remaining = iter(operands)
            arguments = {}
            for name, known in layout.items():
                items = [next(remaining) if item is None else item for item in known]
                argument = items[0] if len(items) == 1 else items
                convert = converters[name]
                arguments[name] = convert(argument) if convert else argument
            return function(**arguments, **attributes)

        node_name = next(filter(None, outputs), "")
        node = ImportedNode(self._op.type, node_name, inputs, outputs, attributes)
        rule = movement_rule(range(len(layout[names[0]]))) if self._entry.moves_elements else None
        return BoundNode(node, call, [None] * len(inputs), {}, rule)
