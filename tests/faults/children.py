"""Runs what may end its process, or must limit it, in a process of its own."""

import os
import traceback
import warnings


def status_of(function):
    """0 if it returns, 1 if it raises, or the negative of the signal that ends it."""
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
