"""A file's format is found from its content, and every reader names a file that is not for it."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import tarfile
import warnings
import zipfile

import h5py
import numpy as np
import pytest
import torch

import tenon as tn
from tenon.cli import main
from tenon.importers.formats import FileFormat, detect_format
from tests.md.formats_cases import content
from tests.onnx.peer import parsed


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["weights"] = np.ones(3)


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/readme.txt", "text")


def write_tar(path):
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo("model/readme.txt"))


def write_torchscript(path):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)), str(path))


def with_stream(write):
    def write_path(path):
        with path.open("wb") as file:
            write(file)

    return write_path


def with_bytes(data):
    return lambda path: path.write_bytes(data)


ONNX = parsed("m (float[2] x) => (float[2] y) { y = Exp(x) }").SerializeToString()
WRITERS = [
    (FileFormat.TENON_MODEL, lambda path: tn.export(tn.exp, path, {"x": tn.Spec((1,))})),
    (FileFormat.SAFETENSORS, lambda path: tn.save({"x": tn.ones(1)}, path)),
    (FileFormat.ONNX, with_bytes(ONNX)),
    (FileFormat.TORCH_ZIP, lambda path: torch.save({"x": torch.ones(1)}, path)),
    (
        FileFormat.TORCH_LEGACY,
        lambda path: torch.save({}, path, _use_new_zipfile_serialization=False),
    ),
    (FileFormat.TORCHSCRIPT, write_torchscript),
    (FileFormat.GRAPHDEF, lambda path: path.write_bytes(content("float32.pb"))),
    (FileFormat.HDF5, write_hdf5),
    # A ProgramDesc whose block has the index 0 and the parent -1.
    (FileFormat.PADDLE_PROGRAM, with_bytes(b"\n\r\x08\0\x10" + b"\xff" * 9 + b"\x01")),
    (FileFormat.PADDLE_PROGRAM, with_bytes(b'{"base_code":{"magic":"pir","version":1}}')),
    (FileFormat.PADDLE_CHECKPOINT, with_bytes(pickle.dumps({"StructuredToParameterName@@": {}}))),
    (FileFormat.PICKLE, with_bytes(pickle.dumps([1]))),
    (FileFormat.NUMPY_ARRAY, with_stream(lambda file: np.save(file, np.ones(1)))),
    (FileFormat.NUMPY_ARCHIVE, with_stream(lambda file: np.savez(file, x=np.ones(1)))),
    (FileFormat.JSON, with_bytes(b'\xef\xbb\xbf{\r\n  "architecture": "resnet18"}')),
    (FileFormat.GIT_LFS_POINTER, with_bytes(b"version https://git-lfs.github.com/spec/v1\r\n")),
    (FileFormat.HTML, with_bytes(b"\n\n<!doctype html><title>Not found</title>")),
    (FileFormat.GZIP, with_bytes(gzip.compress(ONNX))),
    (FileFormat.COMPRESSED, with_bytes(bz2.compress(ONNX))),
    (FileFormat.COMPRESSED, with_bytes(lzma.compress(ONNX))),
    (FileFormat.ZIP, write_zip),
    (FileFormat.TAR, write_tar),
    (FileFormat.EMPTY, with_bytes(b"")),
]
# Each reader with the formats that it reads, or has its own message for.
READERS = [
    (tn.load, "TENON_MODEL SAFETENSORS EMPTY TORCH_ZIP TORCH_LEGACY PADDLE_CHECKPOINT PICKLE"),
    (lambda path: tn.onnx.load(path), "ONNX"),
    (lambda path: tn.inference.Predictor(path), "TENON_MODEL SAFETENSORS ONNX PADDLE_PROGRAM"),
    (lambda path: tn.paddle.load(path), "PADDLE_PROGRAM"),
    (
        lambda path: tn.md.Potential.load(path),
        "TENON_MODEL SAFETENSORS TORCH_ZIP TORCHSCRIPT GRAPHDEF HDF5",
    ),
]


@pytest.mark.parametrize(("expected", "write"), WRITERS, ids=[each.name for each, _ in WRITERS])
def test_each_reader_names_what_the_file_is(expected, write, tmp_path):
    write(path := tmp_path / "model.bin")
    assert detect_format(path) is expected
    for read, own_formats in READERS:
        if expected.name not in own_formats.split():
            with pytest.raises(tn.ModelFileError) as caught:
                read(path)
            assert str(caught.value).startswith(f"{path}: this is {expected.description}, not ")


def test_a_stream_is_read_from_its_position_and_left_there():
    stream = io.BytesIO(b"junk" + ONNX)
    stream.seek(4)
    assert detect_format(stream) is FileFormat.ONNX
    assert stream.tell() == 4


def test_a_folder_and_a_pipe_are_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert detect_format(tmp_path / "pipe") is FileFormat.SPECIAL
    assert detect_format(tmp_path) is FileFormat.FOLDER


def test_a_pytorch_checkpoint_gets_pytorchs_remedy(tmp_path, capsys):
    torch.save({"x": torch.ones(1)}, path := tmp_path / "model.pth")
    for command in (["convert", path, tmp_path / "m.tenon"], ["verify", path], ["bench", path]):
        assert main(list(map(str, command))) == 1
        assert "dp --pt freeze" not in capsys.readouterr().err
