"""Runs a function in a forked process, for tests that kill the process or limit its resources."""

import os
import traceback
import warnings


def run_in_child(function):
    """Gives 0 if the function returns, 1 if it raises, and minus the signal if one kills it."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            function()
            os._exit(0)
        except BaseException:
            os.write(2, traceback.format_exc().encode())
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
