"""What the commands that take a saved model share."""

import argparse
import zipfile
import zlib

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError
from tenon.inference import PASSES, Predictor
from tenon.ops.plugins import load_plugin

# For made-up inputs: the size of an open first axis, and of any other.
_BATCH, _OTHER = 1, 224


def size(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    if not number.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=NUMBER")
    return name, int(number)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .tenon or an ONNX file")
    parser.add_argument(
        "--plugin", action="append", default=[], metavar="LIBRARY", help="load this first"
    )
    parser.add_argument("--threads", type=int, metavar="N", help="default: the cores allowed")
    parser.add_argument("--no-onednn", action="store_true", help="use the native kernels alone")


def add_passes(parser: argparse.ArgumentParser) -> None:
    help = f"one of {', '.join(PASSES)}"
    parser.add_argument("--disable-pass", action="append", default=[], metavar="NAME", help=help)


def add_optional_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="?", metavar="INPUTS.npz", help="default: random values")
    help = f"an open size of the random inputs (default: {_BATCH} for a first axis, else {_OTHER})"
    parser.add_argument(
        "--size", action="append", default=[], type=size, metavar="NAME=N", help=help
    )


def load(arguments: argparse.Namespace) -> Predictor:
    for library in arguments.plugin:
        load_plugin(library)
    return Predictor(
        arguments.model,
        arguments.threads,
        False if arguments.no_onednn else None,
        getattr(arguments, "disable_pass", ()),
        getattr(arguments, "value", None),
    )


def read_arrays(path: str) -> dict[str, Array]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
            raise ArgumentError(
                f"{path}: this is no whole .npz file of numbers ({error}). "
                "Write it with numpy.savez(path, name=array)."
            ) from None
    return arrays


def inputs_for(predictor: Predictor, arguments: argparse.Namespace) -> dict[str, Array]:
    """The arrays of the user's file, or seeded ones: normal floats, and integers of 0 or 1."""
    sizes = dict(arguments.size)
    names = {n for spec in predictor.inputs.values() for n in spec.shape if isinstance(n, str)}
    if sizes and (arguments.inputs or not names.issuperset(sizes)):
        raise ArgumentError(
            f"--size is for random inputs, whose open sizes are {sorted(names)}. Use those."
        )
    if arguments.inputs:
        return read_arrays(arguments.inputs)
    random, arrays = np.random.default_rng(0), {}
    for name, spec in predictor.inputs.items():
        shape = [
            sizes.setdefault(n, _BATCH if axis == 0 and len(spec.shape) > 1 else _OTHER)
            if isinstance(n, str)
            else n
            for axis, n in enumerate(spec.shape)
        ]
        values = (
            random.normal(size=shape)
            if spec.dtype.is_floating_point
            else random.integers(2, size=shape)
        )
        arrays[name] = values.astype(spec.dtype.numpy)
    return arrays


def described(arrays: dict[str, Array]) -> str:
    return ", ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in arrays.items())
