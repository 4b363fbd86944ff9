"""Run a saved model on the arrays of an .npz file."""

import argparse
import os
import zipfile

import numpy as np

from tenon.cli import models
from tenon.cli.terminal import plain
from tenon.core.errors import ArgumentError
from tenon.core.files import replace_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    models.add_passes(parser)
    parser.add_argument("inputs", metavar="INPUTS.npz", help="an array for each input, by name")
    help = "the file to write, with an array for each output"
    parser.add_argument("-o", "--output", required=True, metavar="OUTPUTS.npz", help=help)
    help = "write this output or intermediate value, and only those named"
    parser.add_argument("--value", action="append", metavar="NAME", help=help)


def run(arguments: argparse.Namespace) -> int:
    target = arguments.output
    if os.path.realpath(target) in map(os.path.realpath, (arguments.model, arguments.inputs)):
        raise ArgumentError(f"{target}: the outputs would replace this file. Choose another.")
    if os.path.isfile(target) and os.path.getsize(target) and not zipfile.is_zipfile(target):
        raise ArgumentError(f"{target}: the outputs would replace what is no .npz. Choose another.")
    outputs = models.load(arguments).run(models.read_arrays(arguments.inputs))
    # The format has no bfloat16, and float32 holds each of its values.
    outputs = {k: x.astype("f") if x.dtype.name == "bfloat16" else x for k, x in outputs.items()}
    with replace_atomically(target) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
    print(plain(f"{target}: {models.described(outputs)}"))
    return 0
