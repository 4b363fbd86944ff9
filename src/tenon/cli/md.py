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
from tenon.cli.terminal import escape_controls, print_error
from tenon.core.errors import ArgumentError
from tenon.core.files import replace_atomically

if TYPE_CHECKING:
    from tenon.md import Potential
    from tenon.md.training.data import System
    from tenon.md.training.evaluation import Comparisons


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_command(
        name: str, action: Callable[[argparse.Namespace], None]
    ) -> argparse.ArgumentParser:
        subparser = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        subparser.set_defaults(action=action)
        return subparser

    train = add_command("train", _train)
    freeze = add_command("freeze", _freeze)
    test = add_command("test", _test)
    deviation = add_command("model-devi", _model_devi)

    train.add_argument("input", type=Path, help="A DeePMD-kit input file, in JSON or YAML.")
    _add_output(train, "model.tenon", "Write the model to this .tenon, .dp or .yaml file")
    train.add_argument(
        "--init",
        "--init-frz-model",
        type=Path,
        metavar="MODEL",
        help="Start from this model's weights, statistics and biases.",
    )
    train.add_argument(
        "--overwrite",
        action="store_true",
        help="Start again, replacing any model or checkpoint at the output path.",
    )

    freeze.add_argument("checkpoint", type=Path, help="The MODEL.checkpoint file of a run.")
    _add_output(freeze, "frozen.tenon", "Write the model to this .tenon, .dp or .yaml file")
    freeze.add_argument(
        "--overwrite", action="store_true", help="Replace the output file if it exists."
    )

    test.add_argument(
        "-m", "--model", required=True, type=Path, help="The potential to test, in any format."
    )
    _add_output(test, "parity.png", "Write the parity plot to this .png, .pdf or .svg file")
    test.add_argument(
        "-n",
        "--numb-test",
        type=_at_least(0),
        metavar="N",
        help="Test only the first N frames of each system.",
    )

    deviation.add_argument(
        "-m",
        "--models",
        required=True,
        nargs="+",
        type=Path,
        metavar="MODEL",
        help="The potentials to compare. Give two or more.",
    )
    _add_output(deviation, "model_devi.out", "Write the table to this file")
    deviation.add_argument(
        "-f",
        "--frequency",
        type=_at_least(1),
        default=1,
        metavar="N",
        help="Number the frames as if they were N steps apart (default: %(default)s).",
    )
    deviation.add_argument(
        "--relative",
        type=_positive_number,
        metavar="LEVEL",
        help="Divide each force's deviation by the mean force's magnitude plus LEVEL.",
    )
    deviation.add_argument(
        "--relative-v",
        "--relative_v",
        type=_positive_number,
        metavar="LEVEL",
        help="Divide the virial's deviation by the mean virial's magnitude plus LEVEL.",
    )
    deviation.add_argument(
        "--atomic", action="store_true", help="Add a column with each atom's force deviation."
    )

    for subparser in (test, deviation):
        subparser.add_argument(
            "-s",
            "--system",
            required=True,
            nargs="+",
            help="Read frames from these systems, folders of systems, HDF5 files, "
            "or files that dpdata reads.",
        )
    for subparser in (train, test, deviation):
        subparser.add_argument(
            "--format",
            help="Read data that is not in DeePMD-kit's layouts with this dpdata format, "
            "such as vasp/outcar.",
        )


def _add_output(parser: argparse.ArgumentParser, default: str, sentence: str) -> None:
    help = f"{sentence} (default: %(default)s)."
    parser.add_argument("-o", "--output", type=Path, default=default, metavar="FILE", help=help)


def _at_least(minimum: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected {minimum} or more, got {text}")
        return int(text)

    return count


def _positive_number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number above 0, got {text}")


def run(arguments: argparse.Namespace) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_error(f"warning: {message}")
        arguments.action(arguments)
    return 0


def _log(line: str) -> None:
    print(escape_controls(line), flush=True)


def _train(arguments: argparse.Namespace) -> None:
    """Train a potential, or resume a stopped run. This command also runs under mpirun."""
    from tenon.md.training.loop import train

    options = {"init": arguments.init, "overwrite": arguments.overwrite}
    train(arguments.input, arguments.output, _log, data_format=arguments.format, **options)


def _freeze(arguments: argparse.Namespace) -> None:
    """Write the model from the checkpoint of an unfinished run."""
    from tenon.md.training.checkpoint import TrainingCheckpoint

    if arguments.output.exists() and not arguments.overwrite:
        raise ArgumentError(f"{arguments.output} exists. Choose another name, or add --overwrite.")
    state = TrainingCheckpoint.load(arguments.checkpoint)
    tn.md.Potential(state.model).save(arguments.output)
    _log(f"Wrote {arguments.output}, at step {state.step} of {state.steps}.")


def _read_systems(
    arguments: argparse.Namespace, potentials: list[Potential], labels: Collection[str]
) -> list[System]:
    """Reads the systems, and checks that every potential can evaluate them."""
    from tenon.md.training.data import read_systems

    models = [potential.config for potential in potentials]
    parameters = {(model.numb_fparam, model.numb_aparam) for model in models}
    if len(parameters) > 1:
        raise ArgumentError(
            f"the models must have the same (numb_fparam, numb_aparam), got {sorted(parameters)}. "
            "Compare models that take the same parameters."
        )
    systems = read_systems(arguments.system, labels, parameters.pop(), data_format=arguments.format)
    for system in systems:
        if system.type_map is None and len({model.type_map for model in models}) > 1:
            raise ArgumentError(
                f"system {system.name} does not name its types, and the models differ in "
                "type_map. Add a type_map.raw to the system."
            )
        for model in models:
            system.with_type_map(model.type_map)
    return systems


def _test(arguments: argparse.Namespace) -> None:
    """Print a potential's errors on labelled systems, and draw a parity plot."""
    from tenon.md.training import evaluation, parity

    if arguments.output.suffix.lower() not in parity.SUFFIXES:
        raise ArgumentError(
            f"{arguments.output}: expected the suffix .png, .pdf or .svg for the plot. Choose "
            "another --output."
        )
    potential = tn.md.Potential.load(arguments.model)
    systems = _read_systems(arguments, [potential], evaluation.QUANTITIES)
    for system in systems:
        if system.arrays.keys().isdisjoint(evaluation.QUANTITIES):
            raise ArgumentError(
                f"system {system.describe_missing('energy')}, and no forces or virials either. "
                "Test on labelled data."
            )
    comparisons = []
    for whole_system in systems:
        system = whole_system.select_frames(slice(arguments.numb_test or None))
        comparisons.append(evaluation.compare_with_labels(potential, system))
        _print_errors(
            f"{system.name}: {system.frames} frames of {system.atoms} atoms", comparisons[-1]
        )
    if len(comparisons) > 1:
        _print_errors(f"All {len(comparisons)} systems", evaluation.concatenate(comparisons))
    parity.draw_parity(
        evaluation.concatenate(comparisons), escape_controls(arguments.model.name), arguments.output
    )
    _log(f"Wrote {arguments.output}.")


def _print_errors(title: str, comparisons: Comparisons) -> None:
    from tenon.md.training.evaluation import UNITS, mae_and_rmse

    _log(title)
    _log(f"{'MAE':>28}{'RMSE':>14}")
    for name, pair in comparisons.items():
        _log(f"  {name:12}{''.join(f'{x:14.6e}' for x in mae_and_rmse(pair))}  {UNITS[name]}")


def _model_devi(arguments: argparse.Namespace) -> None:
    """Write the deviation between several potentials on each frame, in DeePMD-kit's format."""
    from tenon.md.training.evaluation import format_deviation_table, model_deviations

    if len(arguments.models) < 2:
        raise ArgumentError("a deviation needs two or more models, got 1. Add another to --models.")
    potentials = [tn.md.Potential.load(path) for path in arguments.models]
    if arguments.output.exists() and any(map(arguments.output.samefile, arguments.models)):
        raise ArgumentError(f"{arguments.output} is one of the models. Choose another output.")
    systems = _read_systems(arguments, potentials, ())
    with replace_atomically(arguments.output) as file:
        for system in systems:
            levels = arguments.relative, arguments.relative_v
            rows = model_deviations(potentials, system, *levels, arguments.atomic)
            for line in format_deviation_table(
                escape_controls(system.name), rows, arguments.frequency, arguments.atomic
            ):
                file.write(f"{line}\n".encode())
    _log(f"Wrote {arguments.output}, for {sum(system.frames for system in systems)} frames.")
