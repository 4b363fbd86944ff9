"""The arguments that `tenon md` and `tenon dp` share."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenon.cli.terminal import plain_warnings

if TYPE_CHECKING:
    from tenon.md.training.evaluation import DeviationOptions

Action = Callable[[argparse.Namespace], None]


def add_command(commands: Any, name: str, action: Action) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=action.__doc__, description=action.__doc__
    )
    parser.set_defaults(action=action)
    return parser


def run_action(arguments: argparse.Namespace) -> int:
    with plain_warnings():
        arguments.action(arguments)
    return 0


def at_least(minimum: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected {minimum} or more, got {text}")
        return int(text)

    return count


def finite_number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number, got {text}")


def positive_number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number above 0, got {text}")


def add_output(parser: argparse.ArgumentParser, default: str, sentence: str) -> None:
    help = f"{sentence} (default: %(default)s)."
    parser.add_argument("-o", "--output", type=Path, default=default, metavar="FILE", help=help)


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="A DeePMD-kit input file, in JSON or YAML.")
    help = "Do not count the neighbours in the data first, unless sel is auto."
    parser.add_argument("--skip-neighbor-stat", action="store_true", help=help)


def add_test_arguments(parser: argparse.ArgumentParser) -> None:
    help = "Test only the first N frames of each system."
    parser.add_argument("-n", "--numb-test", type=at_least(0), metavar="N", help=help)
    help = "Write the labels and predictions to PREFIX.e.out, PREFIX.f.out and so on."
    parser.add_argument("-d", "--detail-file", type=_file_prefix, metavar="PREFIX", help=help)
    help = "Also test the atomic energies, against atom_ener.npy."
    parser.add_argument("-a", "--atomic", action="store_true", help=help)


def _file_prefix(text: str) -> Path:
    if not Path(text).name:
        raise argparse.ArgumentTypeError(f"expected the start of a file's name, got {text!r}")
    return Path(text)


def add_deviation_arguments(parser: argparse.ArgumentParser) -> None:
    add_output(parser, "model_devi.out", "Write the table to this file")
    help = "Number the frames as if they were N steps apart (default: %(default)s)."
    parser.add_argument("-f", "--frequency", type=at_least(1), default=1, metavar="N", help=help)
    help = "Divide each force's deviation by the mean force's magnitude plus LEVEL."
    parser.add_argument("--relative", type=positive_number, metavar="LEVEL", help=help)
    help = "Divide the virial's deviation by the mean virial's magnitude plus LEVEL."
    flags = "--relative-v", "--relative_v"
    parser.add_argument(*flags, type=positive_number, metavar="LEVEL", help=help)
    help = "Add a column with each atom's force deviation."
    parser.add_argument("--atomic", action="store_true", help=help)
    help = "Measure the deviation from the systems' labels, and not from the models' mean."
    parser.add_argument("--real-error", "--real_error", action="store_true", help=help)


def deviation_options(arguments: argparse.Namespace) -> DeviationOptions:
    from tenon.md.training.evaluation import DeviationOptions

    return DeviationOptions(*(getattr(arguments, name) for name in DeviationOptions._fields))


def add_neighbour_arguments(parser: argparse.ArgumentParser) -> None:
    help = "Count the neighbours within this radius, in Å."
    parser.add_argument("-r", "--rcut", required=True, type=positive_number, help=help)
    help = "List the types in this order. The default is that of the data."
    parser.add_argument("-t", "--type-map", nargs="+", metavar="NAME", help=help)
    help = "Count all atoms as one type."
    parser.add_argument("--mixed-type", "--one-type", action="store_true", help=help)


def add_bias_arguments(parser: argparse.ArgumentParser, sources: Any) -> None:
    """`sources` is the group of the arguments that say where the new bias comes from."""
    parser.add_argument("input", type=Path, help="A potential in any format, or a checkpoint.")
    help = "Use these energies, in eV: one for each of the model's types."
    sources.add_argument(
        "-b", "--bias-value", nargs="+", type=finite_number, metavar="ENERGY", help=help
    )
    help = "Use only the first N frames of each system."
    parser.add_argument("-n", "--numb-batch", type=at_least(0), metavar="N", help=help)
    help = "Fit the bias to the model's errors (change, the default), or to the labels alone (set)."
    parser.add_argument("-m", "--mode", choices=("change", "set"), default="change", help=help)
