"""Run a saved model on the arrays of an .npz file."""

import argparse
import os
import zipfile

import numpy as np

from tenon.cli import models
from tenon.cli.terminal import escape_controls, plain_warnings
from tenon.core.errors import ArgumentError
from tenon.core.files import replace_atomically
from tenon.io.npz import read_arrays


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_arguments(parser)
    models.add_pass_arguments(parser)
    parser.add_argument(
        "inputs", metavar="INPUTS.npz", help="This file has an array for each input, by name."
    )
    help = "Write an array for each output to this file."
    parser.add_argument("-o", "--output", required=True, metavar="OUTPUTS.npz", help=help)
    help = "Write this output or intermediate value instead of the outputs. It can be repeated."
    parser.add_argument("--value", action="append", metavar="NAME", help=help)


@plain_warnings()
def run(arguments: argparse.Namespace) -> int:
    target = arguments.output
    if os.path.realpath(target) in map(os.path.realpath, (arguments.model, arguments.inputs)):
        raise ArgumentError(
            f"{target}: the outputs would replace this file, which is the model or its inputs. "
            "Give -o another name."
        )
    if os.path.isfile(target) and os.path.getsize(target) and not zipfile.is_zipfile(target):
        raise ArgumentError(
            f"{target}: the outputs would replace a file that is not an .npz. "
            "Give -o another name, or delete that file."
        )
    outputs = models.load_predictor(arguments).run(read_arrays(arguments.inputs))
    # The .npy format has no bfloat16, and float32 holds every bfloat16 value exactly.
    for name, array in outputs.items():
        if array.dtype.name == "bfloat16":
            outputs[name] = array.astype(np.float32)
    with replace_atomically(target) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
    print(escape_controls(f"{target}: {models.describe_arrays(outputs)}"))
    return 0
