"""Check each kernel against its reference, and each graph pass against the original graph."""

import argparse
import re
from collections.abc import Iterator

from tenon.cli import models
from tenon.cli.terminal import escape_controls, plain_warnings, print_progress
from tenon.core.errors import ArgumentError
from tenon.dispatch.flags import flags
from tenon.inference.progress import show_progress
from tenon.inference.verify_model import Finding, verify_model
from tenon.io.npz import read_arrays
from tenon.md import files

_FRAME_ARRAYS = ("coord", "box", "types", "fparam", "aparam")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_arguments(parser)
    models.add_input_arguments(parser)
    help = "Allow this error, relative to the largest value. The default in float32 is 1e-4."
    parser.add_argument("--rtol", type=float, help=help)
    parser.epilog = (
        "For a DeePMD potential, INPUTS.npz has the arrays coord and types, "
        "and box, fparam and aparam if they are needed."
    )


def _verify_model(arguments: argparse.Namespace) -> Iterator[Finding]:
    predictor = models.load_predictor(arguments)
    inputs = models.load_inputs(predictor, arguments)
    source = arguments.inputs or "random values"
    heading = f"{arguments.model} on {source}, {models.describe_arrays(inputs)}"
    print(escape_controls(heading), flush=True)
    return verify_model(predictor, inputs, arguments.rtol)


def _verify_potential(arguments: argparse.Namespace) -> Iterator[Finding]:
    from tenon.md.frames import make_frames
    from tenon.md.potential import Potential
    from tenon.md.verify import random_frames, verify_potential

    if arguments.precision:
        raise ArgumentError(
            f"{arguments.model}: a DeePMD potential cannot run in bfloat16. Leave out --precision."
        )
    potential = Potential.load(arguments.model)
    frames = random_frames(potential.config)
    if arguments.inputs:
        arrays = read_arrays(arguments.inputs)
        if not arrays.keys() >= {"coord", "types"}:
            raise ArgumentError(
                f"{arguments.inputs}: expected the arrays coord and types, got {list(arrays)}. "
                "Write them with numpy.savez(path, coord=..., types=...)."
            )
        frames = make_frames(potential.config, *map(arrays.get, _FRAME_ARRAYS))
        if not len(frames.coord) or not (frames.types >= 0).any():
            raise ArgumentError(
                f"{arguments.inputs}: it has no atoms. Give at least one frame of atoms."
            )
    source = arguments.inputs or "a random cell"
    print(
        escape_controls(f"{arguments.model}, {potential}, on {len(frames.types)} atoms of {source}")
    )
    with flags(threads=arguments.threads, use_onednn=False if arguments.no_onednn else None):
        yield from verify_potential(potential, arguments.model, frames, arguments.rtol)


@plain_warnings()
@show_progress(print_progress)
def run(arguments: argparse.Namespace) -> int:
    check = _verify_potential if files.is_potential(arguments.model) else _verify_model
    for subject, passed, detail in check(arguments):
        if not passed:
            sentences = re.split(r"(?<=\.) (?=[A-Z])", escape_controls(detail))
            print(f"FAIL  {subject}", *sentences, sep="\n")
            return 1
        print(f"ok    {subject}: {escape_controls(detail)}", flush=True)
    print("Every kernel agrees with its reference, and every pass with the original graph.")
    return 0
