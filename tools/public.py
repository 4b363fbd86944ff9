"""Lists the public API: the names reachable through `__all__`, and the command line."""

import argparse
import enum
import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import tenon
from tenon import cli

# Public instance attributes, which introspection of the class cannot find.
_ATTRIBUTES = {
    "tenon.dtype": "name itemsize is_floating_point",
    "tenon.distributed.DataParallel": "module",
    "tenon.inference.Predictor": "inputs outputs",
    "tenon.md.Calculator": "potential",
    "tenon.optim.Optimizer": "defaults param_groups state",
    "tenon.utils.data.DataLoader": "dataset batch_size sampler",
    "tenon.utils.data.Subset": "dataset indices",
    "tenon.utils.data.TensorDataset": "tensors",
}
# Public names that are in no `__all__`. They are aliases into a higher layer, or would hide a
# common name after `from tenon import *`.
_UNLISTED = (
    "multiprocessing",
    "nn.DataParallel",
    "nn.parallel",
    "random",
    "utils.data.DistributedSampler",
    "version",
)
# Members that only Tenon or another library uses, and classes that only Tenon constructs.
_INTERNAL_MEMBERS = {"tenon.TenonError.op", "tenon.dtype.dtype"} | {
    f"tenon.md.Calculator.{name}" for name in ("calculate", "check_state", "implemented_properties")
}
_INTERNAL_CONSTRUCTORS = {"tenon.dtype", "tenon.md.Potential"}
# Classes that users receive but cannot import. Each has its origin, and its public members.
RETURNED = {
    "tenon.autograd.function.FunctionCtx": (
        "The `ctx` of an `autograd.Function`.",
        "needs_input_grad save_for_backward saved_tensors mark_dirty mark_non_differentiable "
        "set_materialize_grads",
    ),
    "tenon.autograd.hooks.RemovableHandle": ("The result of registering a hook.", "remove"),
    "tenon.core.dtypes.FloatInfo": ("The result of `finfo`.", "bits eps min max tiny"),
    "tenon.core.dtypes.IntegerInfo": ("The result of `iinfo`.", "bits min max"),
    "tenon.dispatch.profiler.Profile": ("The result of `profile`.", "events save"),
    "tenon.dispatch.profiler.Event": (
        "One of a profile's `events`.",
        "op backend reason seconds start shapes kernel",
    ),
    "tenon.inference.quantization.report.QuantizationReport": (
        "The result of `inference.quantize`.",
        "sizes seconds errors layers",
    ),
    "tenon.inference.quantization.report.LayerReport": (
        "One of a quantisation report's `layers`.",
        "name op precision error",
    ),
    "tenon.graph.ir.Graph": ("The result of `trace`.", "dot"),
    "tenon.inference.compiled.Compiled": ("The result of `compile` on a function.", "graph"),
    "tenon.md.potential.Result": (
        "The result of `Potential.evaluate`.",
        "energy force virial atom_energy atom_virial",
    ),
    "tenon.nn.state.IncompatibleKeys": (
        "The result of `load_state_dict`.",
        "missing_keys unexpected_keys",
    ),
    "tenon.importers.module.ImportedModule": (
        "The result of `onnx.load` or `paddle.load`.",
        "inputs outputs",
    ),
    "tenon.paddle.inference.Predictor": (
        "The result of `paddle.create_predictor`.",
        "get_input_names get_output_names get_input_handle get_output_handle run clone",
    ),
    "tenon.paddle.inference.TensorHandle": (
        "An input or an output of a Paddle predictor.",
        "name shape reshape copy_from_cpu copy_to_cpu",
    ),
    "tenon.ops.custom.PythonOp": ("The result of `op`.", "gradient joint_gradient"),
    "tenon.ops.reductions.Selected": ("The result of `max`, `sort` and `topk`.", "values indices"),
    "tenon.vision.classifier.Classifier": (
        "The result of `vision.pretrained`.",
        "architecture labels preprocess",
    ),
}


class Name(NamedTuple):
    """A public name. Its `owner` is the path of a module or of a class."""

    owner: str
    name: str
    value: Any = None

    @property
    def path(self) -> str:
        return f"{self.owner}.{self.name}"

    @property
    def parameters(self) -> list[str] | None:
        # An enum's signature is that of Python's version.
        if self.path in _INTERNAL_CONSTRUCTORS or isinstance(self.value, enum.EnumType):
            return None
        return parameters_of(self.value)


def _default(value: Any) -> str:
    is_plain = isinstance(value, int | float | str | tuple | tenon.dtype | None)
    return repr(value).replace(", ", ",") if is_plain and len(repr(value)) < 40 else "..."


def parameters_of(value: Any) -> list[str] | None:
    """A callable's parameters, each as `name`, `name=default`, `*`, `*name` or `**name`."""
    try:
        named = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    words: list[str] = []
    for p in named:
        if p.kind is p.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        words.append(stars + p.name + ("" if p.default is p.empty else f"={_default(p.default)}"))
    return words


def _member(owner: str, cls: type, name: str) -> Name:
    constructors = [vars(base).get("__init__") for base in cls.__mro__]
    is_set = any(
        name in each.__code__.co_names for each in filter(inspect.isfunction, constructors)
    )
    is_declared = any(name in inspect.get_annotations(base) for base in cls.__mro__)
    if is_set or is_declared:
        return Name(owner, name, getattr(cls, name, None))
    # This raises AttributeError if a member that is listed by hand has been removed.
    return Name(owner, name, getattr(cls, name))


def _members(path: str, cls: type, exported: list[Any]) -> Iterator[Name]:
    """The public members of a class, except those inherited unchanged from a public base."""
    parent = next((base for base in cls.__mro__[1:] if any(base is x for x in exported)), object)
    names = _ATTRIBUTES.get(path, "").split()
    for base in cls.__mro__:
        if base.__module__.startswith("tenon") and base not in parent.__mro__:
            names += [*inspect.get_annotations(base), *vars(base)]
    for name in dict.fromkeys(name for name in names if not name.startswith("_")):
        member = _member(path, cls, name)
        is_inherited = (
            hasattr(parent, name) and parameters_of(getattr(parent, name)) == member.parameters
        )
        if not is_inherited and member.path not in _INTERNAL_MEMBERS:
            yield member


def _exports(module: ModuleType) -> Iterator[Name]:
    for name in sorted(module.__all__):
        entry = Name(module.__name__, name, getattr(module, name))
        yield entry
        if isinstance(entry.value, ModuleType):
            yield from _exports(entry.value)


def _unlisted_exports() -> Iterator[Name]:
    for path in _UNLISTED:
        owner, _, name = f"tenon.{path}".rpartition(".")
        entry = Name(owner, name, getattr(importlib.import_module(owner), name))
        yield entry
        if isinstance(entry.value, ModuleType):
            yield from _exports(entry.value)


def exported_names() -> Iterator[Name]:
    """The exports of every public module. Each class is followed by its members."""
    entries = [Name("tenon", "__version__"), *_exports(tenon), *_unlisted_exports()]
    for entry in entries:
        yield entry
        if isinstance(entry.value, type):
            yield from _members(entry.path, entry.value, [each.value for each in entries])


def returned_names(path: str) -> list[Name]:
    """The public members of a class in `RETURNED`. The class's module is not part of the API."""
    cls = pkgutil.resolve_name(path)
    return [_member(f"<{cls.__name__}>", cls, name) for name in RETURNED[path][1].split()]


class Command(NamedTuple):
    name: str
    summary: str
    arguments: list[argparse.Action]


def commands(parser: argparse.ArgumentParser | None = None) -> Iterator[Command]:
    parser = parser or cli._parser()
    if any(action.nargs == argparse.REMAINDER for action in parser._actions):
        # This command forwards flags to another program, and so has a parser of its own.
        parser = importlib.import_module(parser.get_default("run").__module__)._parser()
    groups = [x for x in parser._actions if isinstance(x, argparse._SubParsersAction)]
    arguments = [x for x in parser._actions if x not in groups and x.dest != "help"]
    yield Command(parser.prog, f"{parser.description} {parser.epilog or ''}".strip(), arguments)
    for group in groups:
        for inner in group.choices.values():
            yield from commands(inner)
