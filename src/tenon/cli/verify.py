"""Check each kernel against its reference, and each pass against the plain graph."""

import argparse

from tenon.cli import models
from tenon.cli.terminal import plain
from tenon.inference.checking import findings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    models.add_optional_inputs(parser)
    help = "the error allowed, as a share of the largest value (default: by dtype, 1e-4 in float32)"
    parser.add_argument("--rtol", type=float, help=help)


def run(arguments: argparse.Namespace) -> int:
    predictor = models.load(arguments)
    inputs, source = models.inputs_for(predictor, arguments), arguments.inputs or "random values"
    print(plain(f"{arguments.model} on {source}, {models.described(inputs)}"))
    for subject, passed, detail in findings(predictor, inputs, arguments.rtol):
        if not passed:
            print(f"FAIL  {subject}\n\n{plain(detail)}")
            return 1
        print(f"ok    {subject}: {plain(detail)}", flush=True)
    print("Every kernel agrees with its reference, and every pass with the plain graph.")
    return 0
