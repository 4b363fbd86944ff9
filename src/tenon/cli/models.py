"""Options and helpers that `run`, `bench`, `verify`, `convert` and `quantize` share."""

import argparse
import math

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError
from tenon.inference import PASSES, Predictor
from tenon.io.npz import read_arrays
from tenon.ops.plugins import load_plugin

# The sizes that random inputs have along a dynamic first axis, and along any other dynamic axis.
_DEFAULT_BATCH = 1
_DEFAULT_SIZE = 224
_MAX_RANDOM_ELEMENTS = 1 << 32


def parse_size(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    if not number.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, such as batch=8, got {text!r}")
    return name, int(number)


def add_loading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="This is a .tenon, ONNX or Paddle model.")
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="LIBRARY",
        help="Load this plug-in of custom ops before the model.",
    )
    parser.add_argument(
        "--threads",
        type=int,
        metavar="N",
        help="Use N threads. The default is all available cores.",
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add_loading_arguments(parser)
    parser.add_argument("--no-onednn", action="store_true", help="Use only Tenon's native kernels.")
    help = "Run convolutions and linear layers in bfloat16. `tenon info` says if that is faster."
    parser.add_argument("--precision", choices=["bfloat16"], help=help)


def add_pass_arguments(parser: argparse.ArgumentParser) -> None:
    help = f"Skip this graph pass. The passes are {', '.join(PASSES)}."
    parser.add_argument("--disable-pass", action="append", default=[], metavar="NAME", help=help)


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    help = "This file has an array for each input, by name. Without it, the inputs are random."
    parser.add_argument("inputs", nargs="?", metavar="INPUTS.npz", help=help)
    help = (
        "Set a dynamic dimension of the random inputs. "
        f"The default is {_DEFAULT_BATCH} for a first axis, and {_DEFAULT_SIZE} for others."
    )
    parser.add_argument(
        "--size", action="append", default=[], type=parse_size, metavar="NAME=N", help=help
    )


def load_predictor(arguments: argparse.Namespace) -> Predictor:
    for library in arguments.plugin:
        load_plugin(library)
    return Predictor(
        arguments.model,
        arguments.threads,
        False if arguments.no_onednn else None,
        getattr(arguments, "disable_pass", ()),
        getattr(arguments, "value", None),
        arguments.precision,
    )


def load_inputs(predictor: Predictor, arguments: argparse.Namespace) -> dict[str, Array]:
    """The arrays in the user's file, or random ones: normal floats, and integers 0 or 1."""
    sizes = dict(arguments.size)
    names = {n for spec in predictor.inputs.values() for n in spec.shape if isinstance(n, str)}
    if sizes and arguments.inputs:
        raise ArgumentError(
            f"--size applies to random inputs, but {arguments.inputs} gives the inputs. "
            "Leave out one of the two."
        )
    if unknown := sorted(sizes.keys() - names):
        raise ArgumentError(
            f"--size: expected one of the model's dynamic dimensions, {sorted(names)}, "
            f"got {unknown[0]!r}."
        )
    if arguments.inputs:
        return read_arrays(arguments.inputs)
    random = np.random.default_rng(0)
    arrays = {}
    for name, spec in predictor.inputs.items():
        shape = []
        for axis, dim in enumerate(spec.shape):
            is_batch = axis == 0 and len(spec.shape) > 1
            default = _DEFAULT_BATCH if is_batch else _DEFAULT_SIZE
            shape.append(sizes.setdefault(dim, default) if isinstance(dim, str) else dim)
        if math.prod(filter(None, shape)) > _MAX_RANDOM_ELEMENTS:
            raise ArgumentError(
                f"a random input {name!r} of shape {tuple(shape)} would have more than "
                f"{_MAX_RANDOM_ELEMENTS} elements. Choose smaller sizes with --size NAME=N."
            )
        values = (
            random.normal(size=shape)
            if spec.dtype.is_floating_point
            else random.integers(2, size=shape)
        )
        arrays[name] = values.astype(spec.dtype.numpy)
    return arrays


def describe_arrays(arrays: dict[str, Array]) -> str:
    return ", ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in arrays.items())
