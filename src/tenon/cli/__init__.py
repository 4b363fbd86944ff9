"""The `tenon` command.

Each subcommand is a module in `_COMMANDS`. The module's docstring is the help text,
`add_arguments(parser)` declares the options, and `run(arguments)` returns the exit status.
"""

import argparse
import errno
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from tenon import __version__
from tenon.cli.terminal import print_error
from tenon.core.errors import TenonError

__all__ = ["main"]

_COMMANDS = (
    "info",
    "classify",
    "run",
    "verify",
    "bench",
    "convert",
    "quantize",
    "md",
    "dp",
    "lammps",
    "exec",
)
# By convention, a process that a signal ended exits with this plus the signal's number.
_SIGNAL_EXIT_BASE = 128
_OS_ERROR_REMEDIES = {
    errno.ENOENT: "Check the path.",
    errno.ENOTDIR: "Check the path.",
    errno.EISDIR: "Give the path of a file.",
    errno.EACCES: "Check the permissions of the file and of its folder.",
    errno.ENOSPC: "Free some space, or choose another disk.",
}


def _parser(names: Sequence[str] = _COMMANDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tenon", description="Run, check and convert deep-learning models."
    )
    version, help = f"tenon {__version__}", "Print Tenon's version and exit."
    parser.add_argument("--version", action="version", version=version, help=help)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        module = importlib.import_module(f"tenon.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status: 1 for a failure, 2 for a usage error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if argv is None else argv
    # Importing the other commands would delay every program that starts under `tenon exec`.
    names = words[:1] if words and words[0] in _COMMANDS else _COMMANDS
    try:
        try:
            arguments = _parser(names).parse_args(words)
            return int(arguments.run(arguments))
        finally:
            _flush()
    except KeyboardInterrupt:
        return _SIGNAL_EXIT_BASE + signal.SIGINT
    except BrokenPipeError:
        return _SIGNAL_EXIT_BASE + signal.SIGPIPE
    except TenonError as error:
        print_error(str(error))
    except OSError as error:
        print_error(_describe_os_error(error))
    except MemoryError:
        print_error("out of memory. Close other programs, or use a smaller model.")
    return 1


def _describe_os_error(error: OSError) -> str:
    if error.errno not in _OS_ERROR_REMEDIES or not error.filename or error.filename2:
        return str(error)
    return f"{error.filename}: {error.strerror}. {_OS_ERROR_REMEDIES[error.errno]}"


def _flush() -> None:
    try:
        print(end="", flush=True)
    except OSError:
        # Python flushes once more as it exits, and would report that failure too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
