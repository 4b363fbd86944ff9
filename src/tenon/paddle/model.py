"""Finds the files of a Paddle model, and reads them into an `ImportedModel`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from tenon.core.errors import ModelFileError
from tenon.core.tensor import Tensor
from tenon.importers.formats import FileFormat, detect_format
from tenon.importers.interpreter import ImportedConstant, ImportedGraph
from tenon.importers.model import DataSpan, DimensionNames, ImportedModel, ValueInfo
from tenon.importers.module import ImportedModule
from tenon.importers.registry import register_reader
from tenon.paddle.builder import PaddleGraphBuilder, walk_ops
from tenon.paddle.pdmodel import read_pdmodel
from tenon.paddle.pir import read_pir
from tenon.paddle.program import DTYPES, Program, TensorType
from tenon.paddle.weights import read_weights

_PROGRAM_SUFFIXES = (".json", ".pdmodel")
# The names that Paddle 1 gave to a program and to its weights.
_OLD_NAMES = {"__model__": "__params__", "model": "params"}
_MAX_PROGRAM_BYTES = 1 << 30
# An integer weight with more elements than this is not a list of sizes or options.
_MAX_LITERAL_INTEGERS = 256


def _is_program(path: Path) -> bool:
    # Other JSON files, such as a configuration, often lie beside a model.
    return path.is_file() and (
        path.suffix != ".json" or detect_format(path) is FileFormat.PADDLE_PROGRAM
    )


def _find_program(path: Path) -> Path:
    """`path` is a program, its folder, or the prefix that `paddle.jit.save` was given."""
    if not path.exists():
        candidates = (Path(f"{path}{suffix}") for suffix in _PROGRAM_SUFFIXES)
        return next(filter(Path.is_file, candidates), path)
    if not path.is_dir():
        return path
    patterns = [*(f"*{suffix}" for suffix in _PROGRAM_SUFFIXES), *_OLD_NAMES]
    found = [each for pattern in patterns for each in path.glob(pattern) if _is_program(each)]
    if len({each.stem for each in found}) != 1:
        raise ModelFileError(
            "expected one Paddle program (.pdmodel or .json) in this folder, found "
            f"{sorted(each.name for each in found) or 'none'}. Give the path of the program."
        )
    return found[0]


def _read_program(path: Path) -> Program:
    file_format = detect_format(path)
    if file_format not in (FileFormat.PADDLE_PROGRAM, FileFormat.UNKNOWN):
        raise ModelFileError(file_format.mismatch("a Paddle program"))
    if path.stat().st_size > _MAX_PROGRAM_BYTES:
        raise ModelFileError("the file is over 1 GiB, too large for a program. Check the path.")
    data = path.read_bytes()
    # Both formats can start with a newline, but only a protobuf has a zero byte soon after it.
    program = read_pdmodel(data) if b"\0" in data[:16] else read_pir(data)
    if not program.outputs:
        raise ModelFileError(
            "the program has no outputs. Save it for inference, with paddle.jit.save()."
        )
    return program


def _find_weights(path: Path, program: Program) -> dict[Path, list[str]]:
    """The files beside a program that hold its weights, each with the names of those weights."""
    combined = path.with_suffix(".pdiparams")
    if path.name in _OLD_NAMES:
        combined = path.with_name(_OLD_NAMES[path.name])
        if not combined.exists() and not any(os.sep in name for name in program.weights):
            return {path.parent / name: [name] for name in program.weights}
    return {combined: list(program.weights)}


def _make_constants(program: Program, tensors: Mapping[str, Tensor]) -> list[ImportedConstant]:
    statistics: set[str] = set()
    for op in walk_ops(program.ops):
        if op.type in ("batch_norm", "sync_batch_norm"):
            slots = (1, 2) if program.is_pir else ("Mean", "Variance")
            statistics.update(name for slot in slots for name in op.inputs[slot])
    constants = [ImportedConstant(name, tensors[name]) for name in program.weights]
    for x in constants:
        if not x.tensor.is_floating_point():
            x.role = "literal" if x.array.size <= _MAX_LITERAL_INTEGERS else "buffer"
        elif program.weights[x.name].is_trainable and x.name not in statistics:
            x.role = "parameter"
    return constants


def _describe(types: Mapping[str, TensorType], dimensions: DimensionNames) -> dict[str, ValueInfo]:
    """Paddle's dynamic dimensions have no names, so each is named for its tensor and its axis."""
    described = {}
    for name, (element_type, sizes) in types.items():
        shape = tuple(
            size if size >= 0 else dimensions.identifier_for(f"{name}_{axis}")
            for axis, size in enumerate(sizes)
        )
        described[name] = ValueInfo(element_type, DTYPES[element_type], shape)
    return described


def _read_files(name: str, weights_path: str | None) -> ImportedModel:
    path = _find_program(Path(name))
    program = _read_program(path)
    nodes = PaddleGraphBuilder(program).nodes
    files = (
        {Path(weights_path): [*program.weights]} if weights_path else _find_weights(path, program)
    )
    tensors: dict[str, Tensor] = {}
    spans: list[DataSpan] = []
    for file, names in files.items():
        if names:
            found, found_spans = read_weights(file, {name: program.weights[name] for name in names})
            tensors |= found
            spans += found_spans
    constants = _make_constants(program, tensors)
    graph = ImportedGraph(
        list(program.inputs), list(program.outputs), {x.name: x for x in constants}, nodes
    )
    dimensions = DimensionNames()
    inputs = _describe(program.inputs, dimensions)
    input_dimensions = dict(dimensions.identifiers)
    return ImportedModel(
        name=name,
        graph=graph,
        inputs=inputs,
        outputs=_describe(program.outputs, dimensions),
        weights=[x for x in constants if x.role != "literal"],
        dimension_names=input_dimensions,
        data_files={path, *(file for file, names in files.items() if names)},
        data_spans=spans,
    )


def read_model(path: str | os.PathLike[str], weights_path: str | None = None) -> ImportedModel:
    name = os.fsdecode(path)
    try:
        return _read_files(name, weights_path)
    except ModelFileError as error:
        raise ModelFileError(f"{name}: {error}") from None
    except OSError as error:
        raise ModelFileError(
            f"{error.filename}: the file cannot be read ({error.strerror}). Check its path and "
            "its permissions."
        ) from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ModelFileError(
            f"{name}: this Paddle program is damaged or cut short "
            f"({type(error).__name__}: {error}). Download or export it again."
        ) from None


def load(path: str | os.PathLike[str], outputs: list[str] | None = None) -> ImportedModule:
    """A module that computes a Paddle inference model, and whose parameters are its weights.

    `path` is the model's folder, its `.pdmodel` or `.json` file, or that file without its suffix.
    `outputs` names the values that the module returns, which may be any in the graph.
    """
    return ImportedModule(read_model(path).with_outputs(outputs)).eval()


register_reader(FileFormat.PADDLE_PROGRAM, read_model, find_main_file=_find_program)
