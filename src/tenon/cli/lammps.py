"""Run LAMMPS with the pair style loaded, or build the pair style for another LAMMPS."""

import argparse
from pathlib import Path

from tenon.cli.terminal import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # With this prefix no argument looks like an option, so LAMMPS's flags arrive intact and in
    # order.
    parser.prefix_chars = "\0"
    parser.add_argument("words", nargs=argparse.REMAINDER)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tenon lammps",
        description=__doc__,
        epilog="All other arguments go to LAMMPS, as in `tenon lammps -in in.lammps`. "
        "Use -h to list LAMMPS's own flags.",
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("--help", action="help", help="Show this message and exit.")
    parser.add_argument(
        "--precision",
        choices=["float32", "float64"],
        help="Run the models' nets in this precision.",
    )
    embeddings = parser.add_mutually_exclusive_group()
    embeddings.add_argument(
        "--tabulate",
        action="store_true",
        help="Replace the embedding nets with faster tables, as is the default in float64.",
    )
    embeddings.add_argument(
        "--exact", action="store_true", help="Run the embedding nets instead of tables."
    )
    builds = parser.add_mutually_exclusive_group()
    builds.add_argument(
        "--build-plugin",
        type=Path,
        metavar="SOURCE",
        help="Build a plug-in for the LAMMPS whose source tree is SOURCE.",
    )
    builds.add_argument(
        "--build-into",
        type=Path,
        metavar="BUILD",
        help="Build LAMMPS with the pair style linked in, in its CMake build folder BUILD.",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("tenon-lammps"),
        metavar="FOLDER",
        help="Write the plug-in to this folder (default: %(default)s).",
    )
    return parser


def run(arguments: argparse.Namespace) -> int:
    from tenon.md.lammps import build, launch

    parser = _parser()
    options, flags = parser.parse_known_args(arguments.words)
    keywords = [name for name in ("tabulate", "exact") if getattr(options, name)]
    keywords += ["precision", options.precision] if options.precision else []
    if not options.build_plugin and not options.build_into:
        launch.launch(flags, keywords)
    if flags or keywords:
        parser.error(
            "--build-plugin and --build-into do not run LAMMPS, so they take none of its "
            f"options, got {(flags or keywords)[0]}. Leave it out."
        )
    if options.build_plugin:
        plugin = build.build_plugin(options.build_plugin, options.output)
        print(escape_controls(f"Built {plugin}. Add its folder to LAMMPS_PLUGIN_PATH."))
    else:
        build.build_into(options.build_into)
    return 0
