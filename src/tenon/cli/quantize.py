"""Quantise a model to 8 or 4 bits, and print the change in size, time and outputs."""

import argparse

from tenon.cli import models
from tenon.cli.terminal import escape_controls, plain_warnings, print_progress
from tenon.dispatch.flags import flags
from tenon.inference.progress import show_progress
from tenon.inference.quantization.model import DEFAULT_MAX_ERRORS, quantize
from tenon.ops.plugins import load_plugin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_loading_arguments(parser)
    help = "Write this .tenon file."
    parser.add_argument("-o", "--output", required=True, metavar="OUT.tenon", help=help)
    help = (
        "Calibrate convolutions and measure the error on these samples, an array for each input. "
        "Repeat it for samples of other shapes."
    )
    parser.add_argument("--data", action="append", metavar="SAMPLES.npz", help=help)
    help = "Give linear layers and embeddings weights of this width. The default is 8."
    parser.add_argument("--bits", type=int, choices=(8, 4), default=8, metavar="8/4", help=help)
    help = (
        "Raise layers' precision until no output's relative error exceeds this. The default is "
        f"{DEFAULT_MAX_ERRORS[8]} for 8 bits, and {DEFAULT_MAX_ERRORS[4]} for 4."
    )
    parser.add_argument("--max-error", type=float, metavar="FRACTION", help=help)
    help = (
        "Choose the int8 layers by their shapes, and not by timing them on this CPU. Use this for "
        "a repeatable file, or for one that will run on another CPU."
    )
    parser.add_argument("--no-autotune", action="store_true", help=help)


@plain_warnings()
@show_progress(print_progress)
def run(arguments: argparse.Namespace) -> int:
    for library in arguments.plugin:
        load_plugin(library)
    with flags(threads=arguments.threads):
        report = quantize(
            arguments.model,
            arguments.output,
            data=arguments.data,
            bits=arguments.bits,
            max_error=arguments.max_error,
            autotune=not arguments.no_autotune,
        )
    print(
        *map(escape_controls, [f"{arguments.output}: written", *str(report).split("\n")]), sep="\n"
    )
    return 0
