"""Train and test DeePMD potentials."""

from __future__ import annotations

import argparse
import contextlib
import math
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

import tenon as tn
from tenon.cli.terminal import complain, plain
from tenon.core.errors import ArgumentError
from tenon.core.files import replace_atomically

if TYPE_CHECKING:
    from tenon.md import Potential
    from tenon.md.training.data import System
    from tenon.md.training.evaluation import Pairs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, action: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        added.set_defaults(action=action)
        return added

    train, freeze = command("train", _train), command("freeze", _freeze)
    test, deviation = command("test", _test), command("model-devi", _model_devi)

    train.add_argument("input", type=Path, help="DeePMD-kit's input file, in JSON or YAML")
    _add_output(train, "model.tenon", "the model: .tenon, .dp or .yaml")
    help = "start from this model's weights, statistics and biases"
    train.add_argument("--init", "--init-frz-model", type=Path, metavar="MODEL", help=help)
    help = "start again, in place of an earlier model or checkpoint of that name"
    train.add_argument("--overwrite", action="store_true", help=help)

    freeze.add_argument("checkpoint", type=Path, help="a run's MODEL.checkpoint")
    _add_output(freeze, "frozen.tenon", "the model: .tenon, .dp or .yaml")
    freeze.add_argument("--overwrite", action="store_true", help="replace a model of that name")

    test.add_argument("-m", "--model", required=True, type=Path, help="a potential, in any format")
    _add_output(test, "parity.png", "the parity plot: .png, .pdf or .svg")
    help = "take only the first N frames of each system"
    test.add_argument("-n", "--numb-test", type=_at_least(0), metavar="N", help=help)

    help = "two or more potentials"
    deviation.add_argument(
        "-m", "--models", required=True, nargs="+", type=Path, metavar="MODEL", help=help
    )
    _add_output(deviation, "model_devi.out", "the table")
    help = "the steps between frames, for the first column"
    deviation.add_argument(
        "-f", "--frequency", type=_at_least(1), default=1, metavar="N", help=help
    )
    help = "divide each force's deviation by its size plus LEVEL"
    deviation.add_argument("--relative", type=_level, metavar="LEVEL", help=help)
    help = "the same for the virial"
    deviation.add_argument("--relative-v", "--relative_v", type=_level, metavar="LEVEL", help=help)
    deviation.add_argument("--atomic", action="store_true", help="add a column for each atom")

    for each in (test, deviation):
        help = "a system, a folder to search, an HDF5 file, or a file that dpdata reads"
        each.add_argument("-s", "--system", required=True, nargs="+", help=help)
    for each in (train, test, deviation):
        help = "dpdata's name for data that is not in DeePMD-kit's layouts, as vasp/outcar"
        each.add_argument("--format", help=help)


def _add_output(parser: argparse.ArgumentParser, default: str, what: str) -> None:
    help = f"{what} (default: %(default)s)"
    parser.add_argument("-o", "--output", type=Path, default=default, metavar="FILE", help=help)


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"use {least} or more")
        return int(text)

    return count


def _level(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError("use a number above 0")


def run(arguments: argparse.Namespace) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
        arguments.action(arguments)
    return 0


def _tell(line: str) -> None:
    print(plain(line), flush=True)


def _train(arguments: argparse.Namespace) -> None:
    """Train a potential, or resume a run that was stopped. This also runs under mpirun."""
    from tenon.md.training.loop import train

    options = {"init": arguments.init, "overwrite": arguments.overwrite}
    train(arguments.input, arguments.output, _tell, data_format=arguments.format, **options)


def _freeze(arguments: argparse.Namespace) -> None:
    """Write the model that an unfinished run has reached."""
    from tenon.md.training.checkpoint import TrainingCheckpoint

    if arguments.output.exists() and not arguments.overwrite:
        raise ArgumentError(f"{arguments.output} exists. Choose another name, or add --overwrite.")
    state = TrainingCheckpoint.load(arguments.checkpoint)
    tn.md.Potential(state.model).save(arguments.output)
    _tell(f"Wrote {arguments.output}, at step {state.step} of {state.steps}.")


def _systems(
    arguments: argparse.Namespace, potentials: list[Potential], labels: Collection[str]
) -> list[System]:
    from tenon.md.training.data import read_systems

    models = [potential.config for potential in potentials]
    parameters = {(model.numb_fparam, model.numb_aparam) for model in models}
    if len(parameters) > 1:
        raise ArgumentError("the models differ in numb_fparam or numb_aparam. Compare like ones.")
    systems = read_systems(arguments.system, labels, parameters.pop(), data_format=arguments.format)
    for system in systems:
        if system.names is None and len({model.type_map for model in models}) > 1:
            raise ArgumentError(
                f"system {system.name}: the models differ in type_map. Add a type_map.raw."
            )
        for model in models:
            system.under(model.type_map)
    return systems


def _test(arguments: argparse.Namespace) -> None:
    """Print a potential's errors on labelled systems, and draw a parity plot."""
    from tenon.md.training import evaluation, parity

    if arguments.output.suffix.lower() not in parity.SUFFIXES:
        raise ArgumentError(f"{arguments.output}: end the plot's name in .png, .pdf or .svg.")
    potential = tn.md.Potential.load(arguments.model)
    systems = _systems(arguments, [potential], evaluation.QUANTITIES)
    for system in systems:
        if system.arrays.keys().isdisjoint(evaluation.QUANTITIES):
            raise ArgumentError(
                f"system {system.name}: it has no energy.npy, force.npy or virial.npy. Add labels."
            )
    parts = []
    for system in (system.part(slice(arguments.numb_test or None)) for system in systems):
        parts.append(evaluation.compared(potential, system))
        _print_errors(f"{system.name}: {system.frames} frames of {system.atoms} atoms", parts[-1])
    if len(parts) > 1:
        _print_errors(f"All {len(parts)} systems", evaluation.joined(parts))
    parity.draw_parity(evaluation.joined(parts), plain(arguments.model.name), arguments.output)
    _tell(f"Wrote {arguments.output}.")


def _print_errors(title: str, pairs: Pairs) -> None:
    from tenon.md.training.evaluation import UNITS, errors

    _tell(title)
    _tell(f"{'MAE':>28}{'RMSE':>14}")
    for name, pair in pairs.items():
        _tell(f"  {name:12}{''.join(f'{x:14.6e}' for x in errors(pair))}  {UNITS[name]}")


def _model_devi(arguments: argparse.Namespace) -> None:
    """Write how far potentials disagree on each frame, as DeePMD-kit's table."""
    from tenon.md.training.evaluation import deviation_table, deviations

    if len(arguments.models) < 2:
        raise ArgumentError("one model has no deviation. Give two or more.")
    potentials = [tn.md.Potential.load(path) for path in arguments.models]
    if arguments.output.exists() and any(map(arguments.output.samefile, arguments.models)):
        raise ArgumentError(f"{arguments.output} is one of the models. Choose another output.")
    systems = _systems(arguments, potentials, ())
    with replace_atomically(arguments.output) as file:
        for system in systems:
            levels = arguments.relative, arguments.relative_v
            rows = deviations(potentials, system, *levels, arguments.atomic)
            for line in deviation_table(
                plain(system.name), rows, arguments.frequency, arguments.atomic
            ):
                file.write(f"{line}\n".encode())
    _tell(f"Wrote {arguments.output}, for {sum(system.frames for system in systems)} frames.")
