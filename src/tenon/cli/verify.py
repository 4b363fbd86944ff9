"""Check each kernel against its reference, and each pass against the plain graph."""

import argparse
from collections.abc import Iterator

from tenon.cli import models
from tenon.cli.terminal import plain
from tenon.core.errors import ArgumentError
from tenon.dispatch.flags import flags
from tenon.inference.checking import Finding, findings
from tenon.md import files

_FIELDS = ("coord", "box", "types", "fparam", "aparam")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    models.add_optional_inputs(parser)
    help = "the error allowed, as a share of the largest value (default: by dtype, 1e-4 in float32)"
    parser.add_argument("--rtol", type=float, help=help)
    parser.epilog = f"For a potential, INPUTS.npz has those of {', '.join(_FIELDS)} that it needs."


def _of_model(arguments: argparse.Namespace) -> Iterator[Finding]:
    predictor = models.load(arguments)
    inputs, source = models.inputs_for(predictor, arguments), arguments.inputs or "random values"
    print(plain(f"{arguments.model} on {source}, {models.described(inputs)}"))
    return findings(predictor, inputs, arguments.rtol)


def _of_potential(arguments: argparse.Namespace) -> Iterator[Finding]:
    from tenon.md.frames import make_frames
    from tenon.md.potential import Potential
    from tenon.md.verify import random_frames, verify_potential

    potential = Potential.load(arguments.model)
    frames = random_frames(potential.config)
    if arguments.inputs:
        arrays = models.read_arrays(arguments.inputs)
        if not arrays.keys() >= {"coord", "types"}:
            raise ArgumentError(f"{arguments.inputs}: it has {list(arrays)}. Give coord and types.")
        frames = make_frames(potential.config, *map(arrays.get, _FIELDS))
        if not len(frames.coord) or not (frames.types >= 0).any():
            raise ArgumentError(f"{arguments.inputs}: it has no atoms. Give a frame with some.")
    source = arguments.inputs or "a random cell"
    print(plain(f"{arguments.model}, {potential}, on {len(frames.types)} atoms of {source}"))
    with flags(threads=arguments.threads, use_onednn=False if arguments.no_onednn else None):
        yield from verify_potential(potential, arguments.model, frames, arguments.rtol)


def run(arguments: argparse.Namespace) -> int:
    check = _of_potential if files.is_potential(arguments.model) else _of_model
    for subject, passed, detail in check(arguments):
        if not passed:
            print(f"FAIL  {subject}\n\n{plain(detail)}")
            return 1
        print(f"ok    {subject}: {plain(detail)}", flush=True)
    print("Every kernel agrees with its reference, and every pass with the plain graph.")
    return 0
