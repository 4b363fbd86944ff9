"""Run a command, and its child processes, with Tenon standing in for other tools."""

import argparse
import os
import signal

from tenon.cli.terminal import print_error

# A shell exits with these when it cannot run a command.
_NOT_EXECUTABLE = 126
_NOT_FOUND = 127


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # With this prefix no argument looks like an option, so the command's flags arrive intact.
    parser.prefix_chars = "\0"
    parser.add_argument("words", nargs=argparse.REMAINDER)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tenon exec", description=__doc__, epilog="The exit status is the command's."
    )
    parser.add_argument("command", metavar="COMMAND", help="The program to run.")
    parser.add_argument("arguments", metavar="ARG", nargs="*", help="Its arguments.")
    return parser


def run(arguments: argparse.Namespace) -> int:
    from tenon.stand_ins.environment import with_stand_ins

    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    command = _parser().parse_args(words[:1]).command
    environment = with_stand_ins(os.environ)
    # Python ignores these signals, and the command would inherit that.
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signal_number, signal.SIG_DFL)
    try:
        os.execvpe(command, words, environment)
    except (FileNotFoundError, ValueError):
        print_error(f"exec: {command!r} was not found. Check the name and PATH, or give its path.")
        return _NOT_FOUND
    except OSError as error:
        print_error(
            f"exec: {command} cannot be run ({error.strerror}). For a script, name its "
            f"interpreter too, as in `tenon exec python {command}`."
        )
        return _NOT_EXECUTABLE
