"""A damaged or malicious model is either read or refused. tools/fuzz tries random damage."""

import os
import pickle
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest

from tenon.core.errors import ModelFileError
from tenon.md import formats
from tenon.md.formats import graphdef
from tests.md.formats_cases import content, repacked, write_model_file


def assert_refused_in_little_memory(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match=message):
            formats.read(path)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["options.pb", "options.pth", "options.dp"])
def test_half_a_file_is_refused(name, tmp_path):
    data = content(name)
    assert_refused_in_little_memory(
        write_model_file(tmp_path, data[: len(data) // 2]), "damaged|cut short"
    )


EXPONENTIAL_ALIASES = "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(30))


@pytest.mark.parametrize(
    "text",
    [
        f"model: &a0 [1]\n{EXPONENTIAL_ALIASES}",
        "model: &self [*self]",
        "model: " + "[" * 100_000,
        "model: " + "1:" * 100_000 + "1",
        "model: !!python/object/apply:os.getpid []",
        "node { " + "unknown { " * 5000,
    ],
    ids=["aliases", "cycle", "nesting", "number", "call", "graph"],
)
def test_hostile_text_is_refused(text, tmp_path):
    assert_refused_in_little_memory(write_model_file(tmp_path, text.encode()), "damaged")


def test_a_pickle_runs_nothing(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    archive = repacked(content("options.pth"), "/data.pkl", lambda _: pickle.dumps(Hostile(), 2))
    assert_refused_in_little_memory(
        write_model_file(tmp_path, archive), "not a DeePMD-kit potential"
    )
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda _: bytes(60_000_000),
        lambda _: b"\x80\x02Nr\xff\xff\xff\x7fX\xff\xff\xff\x7f.",
        lambda _: b"\x80\x02})" + b"\x85" * 100_000 + b"Ns.",
    ],
    ids=["zeros", "lengths", "nesting"],
)
def test_a_hostile_archive_is_refused(change, tmp_path):
    archive = repacked(content("options.pth"), "/data.pkl", change, zipfile.ZIP_DEFLATED)
    assert_refused_in_little_memory(write_model_file(tmp_path, archive), "damaged")


def test_a_graph_with_a_cycle_or_an_absurd_shape_is_refused(tmp_path):
    for name in ("descrpt_attr/t_avg", "descrpt_attr/t_avg/read"):
        graph = graphdef.parse(content("options.pb"))
        (node,) = (node for node in graph.node if node.name == name)
        if node.input:
            node.input[0] = name
        else:
            tensor = graphdef.attribute(node, "value").tensor
            tensor.tensor_content, tensor.tensor_shape.dim[0].size = b"", 1 << 26
        with pytest.raises(ModelFileError, match="far more data"):
            formats.read(write_model_file(tmp_path, graph.SerializeToString()))


@pytest.mark.parametrize("storage", ["link", "external", "virtual", "huge"])
def test_hdf5_reaches_no_other_file_and_allocates_no_more_than_it_holds(storage, tmp_path):
    other, name = str(write_model_file(tmp_path, content("options.dp"), "other")), "variable_0000"
    with h5py.File(write_model_file(tmp_path, content("options.dp")), "r+") as file:
        shape = file.pop(name).shape
        if storage == "link":
            file[name] = h5py.ExternalLink(other, name)
        elif storage == "external":
            file.create_dataset(name, shape, np.float64, external=other)
        elif storage == "virtual":
            layout = h5py.VirtualLayout(shape, np.float64)
            layout[...] = h5py.VirtualSource(other, name, shape)
            file.create_virtual_dataset(name, layout)
        else:
            file.create_dataset(name, (1 << 20, 1 << 20), np.float64, chunks=(1, 1))
    message = {"link": "a link", "huge": "far more data"}.get(storage, "another file")
    assert_refused_in_little_memory(tmp_path / "model", message)


def test_a_file_that_hangs_the_hdf5_library_is_refused(tmp_path):
    data = bytearray(content("options.dp"))
    first_object = data.index(b"GCOL") + 16
    data[first_object : first_object + 16] = bytes(16)
    assert_refused_in_little_memory(write_model_file(tmp_path, data), "damaged")
