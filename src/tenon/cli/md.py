"""Train and test DeePMD potentials."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tenon as tn
from tenon.cli import md_arguments
from tenon.cli.md_arguments import add_command, add_output
from tenon.cli.terminal import escape_controls
from tenon.core.errors import ArgumentError

if TYPE_CHECKING:
    from tenon.md.training.evaluation import Comparisons

_MODEL_OUTPUT = "Write the model to this .tenon, .dp or .yaml file"

run = md_arguments.run_action


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    train = add_command(commands, "train", _train)
    md_arguments.add_training_arguments(train)
    add_output(train, "model.tenon", _MODEL_OUTPUT)
    starts = train.add_mutually_exclusive_group()
    help = "Start from the weights, statistics and biases of this model or checkpoint."
    starts.add_argument("--init", "--init-frz-model", type=Path, metavar="MODEL", help=help)
    help = "Start from this model or checkpoint, with its architecture and a new energy bias."
    starts.add_argument("--finetune", type=Path, metavar="MODEL", help=help)
    help = "Continue from this checkpoint, even if the settings or the data have changed."
    starts.add_argument("--restart", type=Path, metavar="CHECKPOINT", help=help)
    help = "Start again, replacing any model or checkpoint at the output path."
    train.add_argument("--overwrite", action="store_true", help=help)

    freeze = add_command(commands, "freeze", _freeze)
    freeze.add_argument("checkpoint", type=Path, help="The MODEL.checkpoint file of a run.")
    add_output(freeze, "frozen.tenon", _MODEL_OUTPUT)

    test = add_command(commands, "test", _test)
    help = "The potential to test, in any format."
    test.add_argument("-m", "--model", required=True, type=Path, help=help)
    add_output(test, "parity.png", "Write the parity plot to this .png, .pdf or .svg file")
    md_arguments.add_test_arguments(test)

    deviation = add_command(commands, "model-devi", _model_devi)
    help = "The potentials to compare. Give two or more."
    deviation.add_argument(
        "-m", "--models", required=True, nargs="+", type=Path, metavar="MODEL", help=help
    )
    md_arguments.add_deviation_arguments(deviation)

    neighbours = add_command(commands, "neighbor-stat", _neighbor_stat)
    md_arguments.add_neighbour_arguments(neighbours)

    change_bias = add_command(commands, "change-bias", _change_bias)
    sources = change_bias.add_mutually_exclusive_group(required=True)
    _add_systems(sources, required=False)
    md_arguments.add_bias_arguments(change_bias, sources)
    add_output(change_bias, "updated.tenon", _MODEL_OUTPUT)

    for command in (freeze, change_bias):
        help = "Replace the output file if it exists."
        command.add_argument("--overwrite", action="store_true", help=help)
    for command in (test, deviation, neighbours):
        _add_systems(command, required=True)
    for command in (train, test, deviation, neighbours, change_bias):
        command.add_argument(
            "--format",
            help="Read data that is not in DeePMD-kit's layouts with this dpdata format, "
            "such as vasp/outcar.",
        )


def _add_systems(parser: Any, required: bool) -> None:
    parser.add_argument(
        "-s",
        "--system",
        required=required,
        nargs="+",
        help="Read frames from these systems, folders of systems, HDF5 files, "
        "or files that dpdata reads.",
    )


def _log(line: str) -> None:
    print(escape_controls(line), flush=True)


def _check_output_is_free(arguments: argparse.Namespace) -> None:
    if arguments.output.exists() and not arguments.overwrite:
        raise ArgumentError(f"{arguments.output} exists. Choose another name, or add --overwrite.")


def _train(arguments: argparse.Namespace) -> None:
    """Train a potential, or resume a stopped run. This command also runs under mpirun."""
    from tenon.md.training.loop import train
    from tenon.md.training.outputs import ModelOutput
    from tenon.md.training.run import TrainingOptions

    options = TrainingOptions(
        init=arguments.init,
        finetune=arguments.finetune,
        restart=arguments.restart,
        skip_neighbor_stat=arguments.skip_neighbor_stat,
        data_format=arguments.format,
    )
    train(arguments.input, ModelOutput(arguments.output, arguments.overwrite), _log, options)


def _freeze(arguments: argparse.Namespace) -> None:
    """Write the model from the checkpoint of an unfinished run."""
    from tenon.md.training.deepmd_files import load_checkpoint

    _check_output_is_free(arguments)
    state = load_checkpoint(arguments.checkpoint)
    tn.md.Potential(state.model).save(arguments.output)
    _log(f"Wrote {arguments.output}, at step {state.step} of {state.steps}.")


def _test(arguments: argparse.Namespace) -> None:
    """Print a potential's errors on labelled systems, and draw a parity plot."""
    from tenon.md.training import commands, evaluation, parity, reports

    if arguments.output.suffix.lower() not in parity.SUFFIXES:
        raise ArgumentError(
            f"{arguments.output}: expected the suffix .png, .pdf or .svg for the plot. Choose "
            "another --output."
        )
    data = commands.DataSelection(arguments.system, arguments.format, arguments.numb_test)
    tests = []
    for test in commands.compare_with_labels(arguments.model, data, arguments.atomic):
        system = test.system
        title = f"{system.name}: {system.frames} frames of {system.atoms} atoms"
        _print_errors(title, test.comparisons)
        tests.append(test)
    comparisons = evaluation.concatenate([test.comparisons for test in tests])
    if len(tests) > 1:
        _print_errors(f"All {len(tests)} systems", comparisons)
    if arguments.detail_file:
        reports.write_details(arguments.detail_file, tests)
    parity.draw_parity(comparisons, escape_controls(arguments.model.name), arguments.output)
    _log(f"Wrote {arguments.output}.")


def _print_errors(title: str, comparisons: Comparisons) -> None:
    from tenon.md.training.evaluation import UNITS, mae_and_rmse

    _log(title)
    _log(f"{'MAE':>30}{'RMSE':>14}")
    for name in filter(comparisons.__contains__, UNITS):
        errors = "".join(f"{x:14.6e}" for x in mae_and_rmse(comparisons[name]))
        _log(f"  {name:14}{errors}  {UNITS[name]}")


def _model_devi(arguments: argparse.Namespace) -> None:
    """Write the deviation between several potentials on each frame, in DeePMD-kit's format."""
    from tenon.md.training import commands

    if len(arguments.models) < 2 and not arguments.real_error:
        raise ArgumentError("a deviation needs two or more models, got 1. Add another to --models.")
    data = commands.DataSelection(arguments.system, arguments.format)
    options = md_arguments.deviation_options(arguments)
    commands.write_model_deviations(arguments.models, data, arguments.output, options, _log)


def _neighbor_stat(arguments: argparse.Namespace) -> None:
    """Print the smallest distance between atoms, and the most neighbours that an atom has."""
    from tenon.md.training import commands

    data = commands.DataSelection(arguments.system, arguments.format)
    names, distance, counts = commands.neighbour_statistics(
        data, arguments.rcut, arguments.type_map, arguments.mixed_type
    )
    _log(f"The smallest distance between two atoms is {distance:f} Å.")
    for name, count in zip(["any type"] if arguments.mixed_type else names, counts, strict=True):
        _log(f"An atom has up to {count} neighbours of {name} within {arguments.rcut:g} Å.")


def _change_bias(arguments: argparse.Namespace) -> None:
    """Give a potential a new energy for each type of atom, fitted to data or set by hand."""
    from tenon.md.training import commands
    from tenon.md.training.deepmd_files import load_model

    _check_output_is_free(arguments)
    data = commands.DataSelection(arguments.system, arguments.format, arguments.numb_batch)
    model = load_model(arguments.input)
    model = commands.change_bias(model, arguments.bias_value, data, arguments.mode, _log)
    tn.md.Potential(model).save(arguments.output)
    _log(f"Wrote {arguments.output}.")
