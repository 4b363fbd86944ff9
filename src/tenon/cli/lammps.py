"""Run LAMMPS with the pair style loaded, or build the pair style for another LAMMPS."""

import argparse
from pathlib import Path

from tenon.cli.terminal import plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # No word is then an option to this parser, so LAMMPS's flags arrive whole and in order.
    parser.prefix_chars = "\0"
    parser.add_argument("words", nargs=argparse.REMAINDER)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tenon lammps",
        description=__doc__,
        epilog="All else goes to LAMMPS, as in `tenon lammps -in in.lammps`; -h lists its flags.",
        add_help=False,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--help", action="help", help="show this message")
    add("--precision", choices=["float32", "float64"], help="run the models' nets in it")
    add("--tabulate", action="store_true", help="replace the embedding nets with tables")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--build-plugin", type=Path, metavar="SOURCE", help="build a plug-in for this source tree")
    add("--build-into", type=Path, metavar="BUILD", help="build it into this CMake build folder")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("tenon-lammps"),
        metavar="FOLDER",
        help="where the plug-in goes (default: %(default)s)",
    )
    return parser


def run(arguments: argparse.Namespace) -> int:
    from tenon.md.lammps import build, launch

    parser = _parser()
    options, flags = parser.parse_known_args(arguments.words)
    keywords = ["tabulate"] if options.tabulate else []
    keywords += ["precision", options.precision] if options.precision else []
    if not options.build_plugin and not options.build_into:
        launch.launch(flags, keywords)
    if flags or keywords:
        parser.error(f"a build runs nothing, so it does not take {(flags or keywords)[0]}")
    if options.build_plugin:
        plugin = build.build_plugin(options.build_plugin, options.output)
        print(plain(f"Built {plugin}. Add its folder to LAMMPS_PLUGIN_PATH."))
    else:
        build.build_into(options.build_into)
    return 0
