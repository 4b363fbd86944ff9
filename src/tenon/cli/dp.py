"""Run DeePMD-kit's `dp` commands, with its flags, its defaults and its file names."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import os
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import tenon as tn
from tenon.cli import md_arguments
from tenon.cli.md_arguments import add_command, add_output
from tenon.cli.terminal import escape_controls
from tenon.core.errors import ArgumentError

if TYPE_CHECKING:
    from tenon.md.training.commands import DataSelection
    from tenon.md.training.deepmd_files import Backend

_BACKENDS = {"tensorflow": "tf", "tf": "tf", "pytorch": "pt", "pt": "pt"}
_OTHER_BACKEND_FLAGS = "--jax --pd --paddle --pt-expt --pytorch-exportable --tf2 --tensorflow2 --dp"
_LOG_LEVELS = ("DEBUG", "3", "INFO", "2", "WARNING", "1", "ERROR", "0")
_IGNORED = "This is accepted, and has no effect."
_RULE = f"# {'-' * 47} "


class _OtherBackend(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *arguments: Any) -> None:
        parser.error(f"Tenon has no file names for {arguments[-1]}. Use --tf or --pt.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    version = f"DeePMD-kit v3.2.0 (its commands, run by tenon {tn.__version__})"
    help = "Print the release of DeePMD-kit that Tenon follows, and exit."
    parser.add_argument("--version", action="version", version=version, help=help)
    backends = parser.add_mutually_exclusive_group()
    help = "Use this backend's file names. The default is DP_BACKEND, or else tensorflow."
    backends.add_argument("-b", "--backend", choices=list(_BACKENDS), help=help)
    for short, name in (("tf", "tensorflow"), ("pt", "pytorch")):
        flags, help = (f"--{short}", f"--{name}"), f"The same as --backend {name}."
        backends.add_argument(*flags, dest="backend", action="store_const", const=short, help=help)
    help = "These are refused."
    parser.add_argument(*_OTHER_BACKEND_FLAGS.split(), action=_OtherBackend, nargs=0, help=help)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_train(add_command(commands, "train", _train))
    _add_freeze(add_command(commands, "freeze", _freeze))
    _add_compress(add_command(commands, "compress", _compress))
    _add_test(add_command(commands, "test", _test))
    _add_model_devi(add_command(commands, "model-devi", _model_devi))
    neighbours = add_command(commands, "neighbor-stat", _neighbor_stat)
    _add_systems(neighbours)
    md_arguments.add_neighbour_arguments(neighbours)
    _add_change_bias(add_command(commands, "change-bias", _change_bias))
    for command in commands.choices.values():
        help = "With WARNING print only warnings and errors, and with ERROR only errors."
        command.add_argument(
            "-v", "--log-level", choices=_LOG_LEVELS, default="INFO", metavar="LEVEL", help=help
        )
        help = "Also write the messages to this file."
        command.add_argument("-l", "--log-path", type=Path, metavar="FILE", help=help)


def _add_ignored(parser: argparse.ArgumentParser, *flag_groups: str) -> None:
    for flags in flag_groups:
        parser.add_argument(*flags.split(), metavar="VALUE", help=_IGNORED)


def _add_systems(parser: Any, with_datafile: bool = False) -> None:
    help = "Read the systems in or below this folder or file (default: %(default)s)."
    parser.add_argument("-s", "--system", default=".", help=help)
    if with_datafile:
        help = "Read the systems that this file lists, one on each line."
        parser.add_argument("-f", "--datafile", type=Path, metavar="FILE", help=help)


def _add_train(parser: argparse.ArgumentParser) -> None:
    md_arguments.add_training_arguments(parser)
    starts = parser.add_mutually_exclusive_group()
    for flags, metavar, help in (
        ("-i --init-model", "CHECKPOINT", "Start at step 0, from this checkpoint's model."),
        ("-r --restart", "CHECKPOINT", "Continue from this checkpoint."),
        ("-f --init-frz-model", "MODEL", "Start at step 0, from this frozen model."),
        ("-t --finetune", "MODEL", "Start from this model or checkpoint, with a new energy bias."),
    ):
        starts.add_argument(*flags.split(), type=Path, metavar=metavar, help=help)
    help = "Take the architecture from the starting model, as --finetune always does."
    parser.add_argument("--use-pretrain-script", action="store_true", help=help)
    help = "With RANDOM, --finetune starts the fitting nets from random weights."
    parser.add_argument("--model-branch", choices=("", "RANDOM"), metavar="RANDOM", help=help)
    add_output(parser, "out.json", "Write the settings, with the model's sel, to this file")
    _add_ignored(parser, "-m --mpi-log")
    parser.add_argument("--force-load", action="store_true", help=_IGNORED)


def _add_freeze(parser: argparse.ArgumentParser) -> None:
    flags = "-c", "--checkpoint-folder", "--checkpoint"
    help = "Read this checkpoint, or the latest one in this folder (default: %(default)s)."
    parser.add_argument(*flags, type=Path, default=".", metavar="CHECKPOINT", help=help)
    add_output(parser, "frozen_model", "Write this file, with the suffix .pb or .pth")
    _add_ignored(parser, "-n --node-names", "--head --model-branch")


def _add_compress(parser: argparse.ArgumentParser) -> None:
    help = "Read this model (default: %(default)s)."
    parser.add_argument(
        "-i", "--input", type=Path, default="frozen_model", metavar="FILE", help=help
    )
    add_output(parser, "frozen_model_compressed", "Write this file, with the suffix .pb or .pth")
    _add_ignored(parser, "-s --step", "-e --extrapolate", "-f --frequency", "-m --mpi-log")
    _add_ignored(parser, "-c --checkpoint-folder", "-t --training-script", "--head --model-branch")


def _add_test(parser: argparse.ArgumentParser) -> None:
    help = "Test this model or checkpoint (default: %(default)s)."
    parser.add_argument("-m", "--model", type=Path, default="frozen_model", help=help)
    sources = parser.add_mutually_exclusive_group()
    _add_systems(sources, with_datafile=True)
    for flag, name in (("--train-data", "training"), ("--valid-data", "validation")):
        help = f"Read the {name} systems of this input file."
        sources.add_argument(flag, type=Path, metavar="INPUT", help=help)
    md_arguments.add_test_arguments(parser)
    help = "Shuffle each system's frames before -n selects some."
    parser.add_argument("--shuffle-test", action="store_true", help=help)
    parser.add_argument("-r", "--rand-seed", type=int, metavar="N", help="Seed the shuffle.")
    _add_ignored(parser, "-S --set-prefix", "--head --model-branch")


def _add_model_devi(parser: argparse.ArgumentParser) -> None:
    help = "The models to compare. The default is graph.000 to graph.003."
    parser.add_argument("-m", "--models", nargs="+", type=Path, metavar="MODEL", help=help)
    _add_systems(parser)
    md_arguments.add_deviation_arguments(parser)
    _add_ignored(parser, "-S --set-prefix")


def _add_change_bias(parser: argparse.ArgumentParser) -> None:
    sources = parser.add_mutually_exclusive_group()
    _add_systems(sources, with_datafile=True)
    md_arguments.add_bias_arguments(parser, sources)
    help = "Write this model, or this checkpoint if it ends in .pt. The default is INPUT_updated."
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=help)
    _add_ignored(parser, "--model-branch")


def run(arguments: argparse.Namespace) -> int:
    from tenon.md.training.deepmd_files import PYTORCH, TENSORFLOW

    name = arguments.backend or os.environ.get("DP_BACKEND", "").lower() or "tf"
    if name not in _BACKENDS:
        raise ArgumentError(f"DP_BACKEND is {name!r}. Set it to tensorflow or pytorch.")
    arguments.backend = PYTORCH if _BACKENDS[name] == "pt" else TENSORFLOW
    arguments.log = functools.partial(_log, arguments.log_level, arguments.log_path)
    return md_arguments.run_action(arguments)


def _log(min_level: str, path: Path | None, message: str) -> None:
    """Prints to standard error, in the columns of DeePMD-kit's log, which scripts cut apart."""
    level = "WARNING" if message.startswith("Warning: ") else "INFO"
    if _LOG_LEVELS.index(level) // 2 < _LOG_LEVELS.index(min_level) // 2:
        return
    time = datetime.now().isoformat(" ", "milliseconds").replace(".", ",")
    line = f"[{time}] TENON {level:7} {escape_controls(message.removeprefix('Warning: '))}"
    print(line, file=sys.stderr, flush=True)
    if path:
        with path.open("a", encoding="utf-8") as file:
            print(line, file=file)


def _with_model_suffix(path: Path, backend: Backend) -> Path:
    """Adds the backend's suffix to a name that has no model's suffix, such as `graph.000`."""
    has_suffix = path.suffix.lower() in (".pb", ".pth", ".dp", ".yaml", ".yml", ".tenon")
    return path if has_suffix else Path(f"{path}{backend.model_suffix}")


def _input_model(path: Path, backend: Backend) -> Path:
    from tenon.md.training.deepmd_files import is_checkpoint

    suffixed = _with_model_suffix(path, backend)
    if path.is_file() or (is_checkpoint(path) and not suffixed.exists()):
        return path
    return suffixed


def _write_model(potential: tn.md.Potential, path: Path, arguments: argparse.Namespace) -> None:
    from tenon.md.training.deepmd_files import save_in_tenon_format

    log: Callable[[str], None] = arguments.log
    path = _with_model_suffix(path, arguments.backend)
    if path.suffix.lower() not in (".pb", ".pth"):
        potential.save(path)
        log(f"Wrote {path}.")
        return
    save_in_tenon_format(potential, path)
    log(
        f"Wrote {path} in Tenon's format, which DeePMD-kit cannot read. For DeePMD-kit, run "
        f"`tenon convert {path} model.dp`, and then its own `dp convert-backend model.dp "
        f"model{path.suffix}`."
    )


def _selected_data(arguments: argparse.Namespace, max_frames: int | None = None) -> DataSelection:
    from tenon.md.training.commands import DataSelection

    file = getattr(arguments, "datafile", None)
    if file is None:
        return DataSelection([arguments.system], max_frames=max_frames)
    try:
        paths = [*filter(None, map(str.strip, file.read_text("utf-8-sig").splitlines()))]
    except UnicodeDecodeError:
        paths = []
    if not paths or "\0" in "".join(paths):
        raise ArgumentError(
            f"{file}: expected UTF-8 text with a system's path on each line, and found none. "
            "Correct the file, or name the systems with -s."
        )
    return DataSelection(paths, max_frames=max_frames, base_folder=file.parent)


def _train(arguments: argparse.Namespace) -> None:
    """Train a potential, and write checkpoints. This command also runs under mpirun."""
    from tenon.md.training.loop import train
    from tenon.md.training.outputs import DeepmdOutput
    from tenon.md.training.run import TrainingOptions

    options = TrainingOptions(
        init=arguments.init_model or arguments.init_frz_model,
        finetune=arguments.finetune,
        restart=arguments.restart,
        use_pretrain_script=arguments.use_pretrain_script,
        new_fitting_nets=arguments.model_branch == "RANDOM",
        skip_neighbor_stat=arguments.skip_neighbor_stat,
    )
    output = DeepmdOutput(arguments.backend, arguments.output)
    train(arguments.input, output, arguments.log, options)


def _freeze(arguments: argparse.Namespace) -> None:
    """Write a checkpoint's model, in Tenon's format. The suffix .dp selects DeePMD-kit's."""
    from tenon.md.training.deepmd_files import find_pytorch_checkpoint, load_checkpoint

    if file := find_pytorch_checkpoint(arguments.checkpoint_folder, arguments.backend):
        arguments.log(f"Freezing {file}, which DeePMD-kit wrote.")
        potential = tn.md.Potential.load(file)
    else:
        state = load_checkpoint(arguments.checkpoint_folder, arguments.backend)
        arguments.log(f"Freezing step {state.step} of {state.steps}.")
        potential = tn.md.Potential(state.model)
    _write_model(potential, arguments.output, arguments)


def _compress(arguments: argparse.Namespace) -> None:
    """Write a model that runs on tables, in Tenon's format. Tenon chooses the tables' steps."""
    from tenon.md.training.deepmd_files import load_model

    if arguments.output.suffix.lower() in (".dp", ".yaml", ".yml"):
        raise ArgumentError(
            f"{arguments.output}: Tenon's tables do not fit in DeePMD-kit's formats. Name a .pb, "
            ".pth or .tenon file, or compress with DeePMD-kit's own `dp compress`."
        )
    model = load_model(_input_model(arguments.input, arguments.backend), arguments.backend)
    if model.descriptor.has_nets:
        model = model.without_tables()
    _write_model(tn.md.Potential(model, tabulate=True), arguments.output, arguments)


def _test(arguments: argparse.Namespace) -> None:
    """Print a model's errors on labelled systems."""
    from tenon.md.training import commands, evaluation, reports
    from tenon.md.training.settings import read_system_paths

    data = _selected_data(arguments, arguments.numb_test)
    if file := arguments.train_data or arguments.valid_data:
        section = "training_data" if arguments.train_data else "validation_data"
        paths = read_system_paths(file, section)
        data = dataclasses.replace(data, paths=paths, base_folder=file.parent)
    if arguments.shuffle_test:
        seed = arguments.rand_seed and arguments.rand_seed % 2**32
        data = dataclasses.replace(data, shuffle=np.random.RandomState(seed))

    def log_errors(headings: list[str], comparisons: evaluation.Comparisons) -> None:
        for line in (*headings, *reports.format_errors(comparisons), _RULE):
            arguments.log(line)

    tests = []
    model = _input_model(arguments.model, arguments.backend)
    for test in commands.compare_with_labels(model, data, arguments.atomic):
        headings = [
            f"# {'output of dp test':-^47} ",
            f"# testing system : {test.system.name}",
            f"# number of test data : {test.system.frames} ",
        ]
        log_errors(headings, test.comparisons)
        tests.append(test)
    headings = [f"# {'weighted average of errors':-^47} ", f"# number of systems : {len(tests)}"]
    log_errors(headings, evaluation.concatenate([test.comparisons for test in tests]))
    if arguments.detail_file:
        reports.write_details(arguments.detail_file, tests)


def _model_devi(arguments: argparse.Namespace) -> None:
    """Write the deviation between several models on each frame."""
    from tenon.md.training import commands

    names = arguments.models or [Path(f"graph.{index:03}") for index in range(4)]
    models = [_input_model(name, arguments.backend) for name in names]
    options = md_arguments.deviation_options(arguments)
    data = _selected_data(arguments)
    commands.write_model_deviations(models, data, arguments.output, options, arguments.log)


def _neighbor_stat(arguments: argparse.Namespace) -> None:
    """Print the smallest distance between atoms, and the most neighbours that an atom has."""
    from tenon.md.training import commands

    names, distance, counts = commands.neighbour_statistics(
        _selected_data(arguments), arguments.rcut, arguments.type_map, arguments.mixed_type
    )
    if not arguments.type_map:
        arguments.log(f"type_map: {list(names)}")
    arguments.log(f"min_nbor_dist: {distance:f}")
    arguments.log(f"max_nbor_size: {np.array2string(counts, sys.maxsize)}")


def _change_bias(arguments: argparse.Namespace) -> None:
    """Give a model a new energy for each type of atom, fitted to data or set by hand."""
    from tenon.md.training import commands, deepmd_files

    source = _input_model(arguments.input, arguments.backend)
    name = source.absolute().name
    is_checkpoint = deepmd_files.is_checkpoint(source)
    if is_checkpoint and source.suffix != ".pt":
        default = Path(f"{name}_updated")
    else:
        default = source.with_stem(f"{source.stem}_updated")
    output = arguments.output or default
    model = deepmd_files.load_model(source, arguments.backend)
    data = _selected_data(arguments, arguments.numb_batch)
    model = commands.change_bias(model, arguments.bias_value, data, arguments.mode, arguments.log)
    if is_checkpoint and output.suffix == ".pt":
        state = deepmd_files.load_checkpoint(source, arguments.backend)
        dataclasses.replace(state, model=model).save(output)
        arguments.log(f"Wrote {output}.")
    else:
        _write_model(tn.md.Potential(model), output, arguments)
