"""Turn an ONNX or a DeePMD-kit model into a .tenon file, or a potential into DeePMD-kit's .dp."""

import argparse
import os

from tenon.cli import models
from tenon.cli.terminal import escape_controls
from tenon.core.errors import ArgumentError, ModelFileError
from tenon.importers.formats import FileFormat, detect_format
from tenon.io.conversion import convert
from tenon.md import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help=".onnx, .pb, .pth, .dp, .yaml or .tenon")
    parser.add_argument("target", metavar="OUT", help=".tenon, or for a potential .dp or .yaml")
    help = "that of a potential's nets (default: its own)"
    parser.add_argument("--precision", choices=("float32", "float64"), help=help)
    help = "put tables in place of a potential's embedding nets"
    parser.add_argument("--tabulate", action="store_true", help=help)
    help = "fix an open size of an ONNX model"
    parser.add_argument(
        "--size", action="append", default=[], type=models.parse_size, metavar="NAME=N", help=help
    )


def _potential(arguments: argparse.Namespace) -> str:
    from tenon.md.potential import Potential

    if arguments.size:
        raise ArgumentError("--size is for ONNX models. Leave it out.")
    if arguments.tabulate and files.is_for_deepmd(arguments.target):
        raise ArgumentError("--tabulate is for .tenon files. In DeePMD-kit, run `dp compress`.")
    potential = Potential.load(arguments.source, arguments.precision, arguments.tabulate)
    potential.save(arguments.target)
    return str(potential)


def _network(arguments: argparse.Namespace) -> str:
    if detect_format(arguments.source) is FileFormat.TENON_MODEL:
        raise ModelFileError(f"{arguments.source}: this is a .tenon file already. Run it as it is.")
    if arguments.precision or arguments.tabulate or files.is_for_deepmd(arguments.target):
        raise ArgumentError(
            f"{arguments.source}: this is no potential. Convert it to a .tenon file, without "
            "--precision and --tabulate."
        )
    conditions = convert(arguments.source, arguments.target, dict(arguments.size))
    return f"requires {', '.join(conditions)}" if conditions else "written"


def run(arguments: argparse.Namespace) -> int:
    source, target = arguments.source, arguments.target
    os.stat(source)
    if os.path.exists(target) and os.path.samefile(source, target):
        raise ArgumentError(f"{target}: this is the model itself. Choose another name.")
    is_potential = files.is_potential(source) or (
        files.is_for_deepmd(source) and detect_format(source) is not FileFormat.ONNX
    )
    print(escape_controls(f"{target}: {(_potential if is_potential else _network)(arguments)}"))
    return 0
