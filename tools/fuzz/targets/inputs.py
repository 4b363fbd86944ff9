"""A model's inputs: `.npz` samples, photos, image data sets and a classifier's config."""

import gzip
import io
import json
import pickle
import tarfile

import numpy as np
from PIL import Image

import tenon as tn
from tenon.graph.encoding import decode
from tenon.inference.quantization.samples import read_samples, split_into_batches
from tenon.vision.config import read_config
from tenon.vision.datasets.mnist import read_idx
from tenon.vision.photos import read_photo
from tests.runtime.graphs import Graph, floats
from tools.fuzz import mutations
from tools.fuzz.targets.base import Target, file_target

_PIXELS = (np.abs(floats(12, 16, 3)) * 255).astype(np.uint8)


def _written_by(write):
    write(file := io.BytesIO())
    return file.getvalue()


def _samples():
    builder = Graph()
    batch = builder.size("symbol", "batch")
    builder.returns(builder.input("x", [batch, 3]), builder.input("ids", [batch], "int64"))
    graph = decode(json.dumps(builder.json), {})

    def read(path):
        return [split_into_batches(graph, samples) for samples in read_samples(path)]

    arrays = {"x": floats(4, 3), "ids": np.arange(4)}
    stored = _written_by(lambda file: np.savez(file, **arrays))
    compressed = _written_by(lambda file: np.savez_compressed(file, **arrays))
    yield Target("npz:bytes", 10, stored, mutations.raw, read)
    yield Target("npz:compressed", 10, compressed, mutations.raw, read)
    yield Target("npz:header", 10, stored, mutations.npy_header, read)


def _photos():
    for file_format in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM"):
        Image.fromarray(_PIXELS).save(file := io.BytesIO(), file_format)
        yield Target(f"photo:{file_format.lower()}", 3, file.getvalue(), mutations.raw, read_photo)


def _data_sets(folder):
    idx = bytes([0, 0, 8, 3]) + np.array(_PIXELS.shape, ">u4").tobytes() + _PIXELS.tobytes()
    for label, data in [("plain", idx), ("gzip", gzip.compress(idx, mtime=0))]:
        yield Target(f"mnist:{label}", 2, data, mutations.raw, lambda path: read_idx(path, 3))

    members = {
        "meta": {"fine_label_names": ["a", "b"]},
        "test": {"fine_labels": [1], "data": np.zeros((1, 3072), np.uint8)},
    }
    unpacked = folder / "unpacked" / "cifar-100-python"
    unpacked.mkdir(parents=True)
    for name, member in members.items():
        (unpacked / name).write_bytes(pickle.dumps(member, 3))
    with tarfile.open(archive := folder / "cifar-100-python.tar.gz", "w:gz") as file:
        file.add(unpacked, unpacked.name)

    def read_cifar(root):
        return lambda _: tn.vision.datasets.CIFAR100(root, train=False)[0]

    read_unpacked = read_cifar(unpacked.parent)
    yield file_target("cifar:opcodes", 3, unpacked / "test", mutations.opcodes, read_unpacked)
    yield file_target("cifar:archive", 3, archive, mutations.raw, read_cifar(folder))


def _classifier_config():
    preprocessing = {"input_size": [3, 32, 32], "crop_pct": 0.9, "interpolation": "bicubic"}
    config = {
        "architecture": "resnet18",
        "num_classes": 2,
        "label_names": ["a", "b"],
        "model_args": {"in_chans": 3},
        "pretrained_cfg": preprocessing | {"mean": [0.5] * 3, "std": [0.2] * 3},
    }

    def read(path):
        return read_config(path, ["resnet18"])

    yield Target("config.json:values", 5, json.dumps(config).encode(), mutations.json_values, read)


def targets(folder):
    yield from _samples()
    yield from _photos()
    yield from _data_sets(folder)
    yield from _classifier_config()
