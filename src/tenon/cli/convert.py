"""Convert an ONNX, Paddle or DeePMD-kit model to .tenon, or a .tenon file to .onnx or .dp."""

import argparse
import os

from tenon.cli import models
from tenon.cli.terminal import escape_controls, plain_warnings
from tenon.core.errors import ArgumentError, ModelFileError
from tenon.importers.formats import FileFormat, detect_format
from tenon.io.conversion import convert
from tenon.md import files

# This command writes none of these formats, so such a file as OUT was meant as a second input.
_PROTECTED_FORMATS = (
    FileFormat.SAFETENSORS,
    FileFormat.TORCH_ZIP,
    FileFormat.TORCH_LEGACY,
    FileFormat.TORCHSCRIPT,
    FileFormat.GRAPHDEF,
    FileFormat.PADDLE_PROGRAM,
    FileFormat.PADDLE_WEIGHTS,
    FileFormat.PADDLE_CHECKPOINT,
    FileFormat.NUMPY_ARCHIVE,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help = "Read this .onnx, .pb, .pth, .dp, .yaml or .tenon file, or this Paddle model."
    parser.add_argument("source", metavar="IN", help=help)
    help = "Write this .tenon or .onnx file. A potential is written as .tenon, .dp or .yaml."
    parser.add_argument("target", metavar="OUT", help=help)
    help = "Run a DeePMD potential in this precision. The default is the model's own."
    parser.add_argument("--precision", choices=("float32", "float64"), help=help)
    embeddings = parser.add_mutually_exclusive_group()
    help = "Replace a potential's embedding nets with faster tables, as is the default in float64."
    embeddings.add_argument("--tabulate", action="store_true", help=help)
    help = "Make a potential run its embedding nets instead of tables."
    embeddings.add_argument("--exact", action="store_true", help=help)
    help = "Fix the dynamic dimension NAME at N. A potential has none."
    parser.add_argument(
        "--size", action="append", default=[], type=models.parse_size, metavar="NAME=N", help=help
    )


def _is_onnx(path: str) -> bool:
    return path.lower().endswith(".onnx")


def _convert_potential(arguments: argparse.Namespace) -> str:
    from tenon.md.potential import Potential

    if _is_onnx(arguments.target):
        raise ArgumentError(
            f"{arguments.source}: a DeePMD potential cannot be written as ONNX, which has no "
            "neighbour lists. Write a .tenon, .dp or .yaml file."
        )
    if arguments.size:
        raise ArgumentError("--size is for ONNX and Paddle models. Leave it out.")
    if arguments.tabulate and files.has_deepmd_suffix(arguments.target):
        raise ArgumentError("--tabulate is for .tenon files. In DeePMD-kit, run `dp compress`.")
    potential = Potential.load(
        arguments.source, arguments.precision, arguments.tabulate, exact=arguments.exact
    )
    if files.has_deepmd_suffix(arguments.target) and potential.config.descriptor.has_nets:
        potential = Potential(potential.config, exact=True)
    potential.save(arguments.target)
    return str(potential)


def _convert_network(arguments: argparse.Namespace) -> str:
    if detect_format(arguments.source) is FileFormat.TENON_MODEL and not _is_onnx(arguments.target):
        raise ModelFileError(
            f"{arguments.source}: this is a .tenon file already. Run it as it is, or give OUT the "
            "suffix .onnx."
        )
    has_options = arguments.precision or arguments.tabulate or arguments.exact
    if has_options or files.has_deepmd_suffix(arguments.target):
        raise ArgumentError(
            f"{arguments.source}: this is not a DeePMD potential. Convert it to a .tenon file, "
            "without --precision, --tabulate and --exact."
        )
    conditions = convert(arguments.source, arguments.target, dict(arguments.size))
    return f"written; its inputs must satisfy {', '.join(conditions)}" if conditions else "written"


def _check_replaceable(source: str, target: str) -> None:
    if os.path.samefile(source, target):
        raise ArgumentError(f"{target}: OUT is the same file as IN. Choose another output path.")
    if (file_format := detect_format(target)) in _PROTECTED_FORMATS:
        raise ArgumentError(
            f"{target}: the converted model would replace {file_format.description}. "
            "Choose another output path, or delete that file."
        )


@plain_warnings()
def run(arguments: argparse.Namespace) -> int:
    source, target = arguments.source, arguments.target
    os.stat(source)  # Raises FileNotFoundError for a missing input.
    if os.path.exists(target):
        _check_replaceable(source, target)
    is_potential = files.is_potential(source) or (
        files.has_deepmd_suffix(source) and detect_format(source) is not FileFormat.ONNX
    )
    summary = _convert_potential(arguments) if is_potential else _convert_network(arguments)
    print(escape_controls(f"{target}: {summary}"))
    return 0
