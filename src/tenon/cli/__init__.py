"""The `tenon` command.

Each subcommand is a module in `_COMMANDS`. The module's docstring is the help text,
`add_arguments(parser)` declares the options, and `run(arguments)` returns the exit status.
"""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

from tenon import __version__
from tenon.cli import bench, classify, convert, dp, exec, info, lammps, md, quantize, run, verify
from tenon.cli.terminal import print_error
from tenon.core.errors import TenonError

__all__ = ["main"]

_COMMANDS = (info, classify, run, verify, bench, convert, quantize, md, dp, lammps, exec)
# By convention, a process that a signal ended exits with this plus the signal's number.
_SIGNAL_EXIT_BASE = 128


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tenon", description="Run, check and convert deep-learning models."
    )
    version, help = f"tenon {__version__}", "Print Tenon's version and exit."
    parser.add_argument("--version", action="version", version=version, help=help)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status: 1 for a failure, 2 for a usage error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            arguments = _parser().parse_args(argv)
            return int(arguments.run(arguments))
        finally:
            _flush()
    except KeyboardInterrupt:
        return _SIGNAL_EXIT_BASE + signal.SIGINT
    except BrokenPipeError:
        return _SIGNAL_EXIT_BASE + signal.SIGPIPE
    except (TenonError, OSError) as error:
        print_error(str(error))
    except MemoryError:
        print_error("out of memory. Close other programs, or use a smaller model.")
    return 1


def _flush() -> None:
    try:
        print(end="", flush=True)
    except OSError:
        # Python flushes once more as it exits, and would report that failure too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
