"""Atomic writes."""

import os

from tenon.core.files import replace_atomically


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with replace_atomically(pipe) as file:
            file.write(b"heights")
            file.seek(0)
            file.write(b"w")
        assert reader.read() == b"weights"
    assert pipe.is_fifo()
