"""The image datasets, on files in each format, and torchvision's way of asking for a model."""

import gzip
import io
import pickle
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image

import tenon as tn
from tenon.utils.data import DataLoader
from tenon.vision import datasets, models, transforms
from tests import needs


def write_images(root, *names):
    for shade, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (5, 4), shade).save(root / name, "png")


@pytest.mark.parametrize("num_workers", [0, 2])
def test_an_image_folder_is_read_in_alphabetical_order(tmp_path, num_workers):
    write_images(tmp_path, "dog/b.png", "cat/z/a.PNG", "cat/b.png", "dog/a.png")
    write_images(tmp_path, "cat/notes.txt", "cat/._b.png", ".ipynb_checkpoints/a.png", "loose.png")
    transform = transforms.Compose([transforms.RandomCrop(3), transforms.PILToTensor()])
    folder = datasets.ImageFolder(tmp_path, transform, lambda target: target + 10)
    ((images, targets),) = DataLoader(folder, 4, num_workers=num_workers, pin_memory=True)
    assert folder.class_to_idx == {"cat": 0, "dog": 1}
    assert (images.shape, images[:, 0, 0, 0].tolist()) == ((4, 3, 3, 3), [2, 1, 3, 0])
    assert targets.tolist() == [10, 10, 11, 11]


def test_a_bad_image_folder_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        datasets.ImageFolder(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="no class folders"):
        datasets.ImageFolder(tmp_path)
    (tmp_path / "cat").mkdir()
    with pytest.raises(FileNotFoundError, match=r"cat has no file that ends in \.jpg"):
        datasets.ImageFolder(tmp_path)
    assert len(datasets.ImageFolder(tmp_path, allow_empty=True)) == 0
    (tmp_path / "cat" / "a.jpg").write_text("<html>")
    with pytest.raises(tn.vision.PhotoError, match=r"a\.jpg: this is a web page"):
        datasets.ImageFolder(tmp_path)[0]


def test_fashion_mnist_has_its_published_statistics(tmp_path):
    (tmp_path / "FashionMNIST").mkdir()
    (tmp_path / "FashionMNIST" / "raw").symlink_to(needs.fashion_mnist())
    test = datasets.FashionMNIST(tmp_path, False, transforms.ToTensor(), download=True)
    assert np.bincount(test.targets.numpy()).tolist() == [1000] * 10
    image, target = test[0]
    assert (image.shape, test.classes[target]) == ((1, 28, 28), "Ankle boot")


IDX_IMAGES = bytes([0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 3, 4])


def write_mnist(root, images):
    folder = root / "MNIST" / "raw"
    folder.mkdir(parents=True)
    (folder / "train-images-idx3-ubyte.gz").write_bytes(images)
    (folder / "train-labels.idx1-ubyte").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 2, 7, 9]))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_mnist_is_read_whether_or_not_it_was_unpacked(tmp_path, pack):
    write_mnist(tmp_path, pack(IDX_IMAGES))
    samples = [(np.asarray(image).tolist(), target) for image, target in datasets.MNIST(tmp_path)]
    assert samples == [([[1, 2]], 7), ([[3, 4]], 9)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (IDX_IMAGES[:-1], "length does not match"),
        (gzip.compress(IDX_IMAGES, mtime=0)[:-12], "damaged"),
        (IDX_IMAGES[:4] + b"\xff" * 12, "the limit is"),
        (IDX_IMAGES[:7] + b"\1" + IDX_IMAGES[8:-2], "has 1 images.*has 2 labels"),
        (b"<html>", "web page"),
        (b"", "does not start as an IDX file"),
    ],
)
def test_a_bad_mnist_file_is_named(tmp_path, content, message):
    write_mnist(tmp_path, content)
    with pytest.raises(datasets.DatasetError, match=f"train-images.*{message}"):
        datasets.MNIST(tmp_path)


@pytest.mark.parametrize(("name", "file"), [("MNIST", "MNIST/raw"), ("CIFAR100", "100-python")])
def test_a_missing_dataset_says_where_to_put_it(tmp_path, name, file):
    with pytest.raises(RuntimeError, match=f"downloads no datasets.*{file}") as caught:
        getattr(datasets, name)(tmp_path, download=True)
    assert str(tmp_path) in str(caught.value)


def python_2_pickle(value):
    """Python 2 had one opcode for text and for bytes."""

    class Pickler(pickle._Pickler):
        def save_string(self, text):
            data = text if isinstance(text, bytes) else text.encode()
            self.write(pickle.BINSTRING + len(data).to_bytes(4, "little") + data)

        dispatch = pickle._Pickler.dispatch | {bytes: save_string, str: save_string}

    Pickler(file := io.BytesIO(), 2).dump(value)
    return file.getvalue().replace(b"numpy._core", b"numpy.core")


def test_cifar_is_read_from_its_folder_and_from_its_archive(tmp_path):
    rows = np.zeros((2, 3072), np.uint8)
    # A row holds the red plane, then the green and the blue, each in row-major order.
    rows[1, 1024 + 32 * 2 + 5] = 200
    (folder := tmp_path / "cifar-10-batches-py").mkdir()
    (folder / "test_batch").write_bytes(python_2_pickle({"data": rows, "labels": [0, 1]}))
    (folder / "batches.meta").write_bytes(python_2_pickle({"label_names": ["airplane", "ship"]}))
    (tmp_path / "packed").mkdir()
    with tarfile.open(tmp_path / "packed" / "cifar-10-python.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    for root in (tmp_path, tmp_path / "packed"):
        cifar = datasets.CIFAR10(root, train=False)
        image, target = cifar[1]
        assert (image.getpixel((5, 2)), cifar.classes[target]) == ((0, 200, 0), "ship")


def test_fake_data_depends_only_on_the_index():
    fake = datasets.FakeData(3, (1, 4, 5), 7, transforms.ToTensor())
    shifted = datasets.FakeData(3, (1, 4, 5), 7, transforms.ToTensor(), random_offset=1)
    assert [image.shape for image, _ in fake] == [(1, 4, 5)] * 3
    assert fake[1][0].tolist() == shifted[0][0].tolist() != fake[0][0].tolist()


def test_the_functions_of_the_models_module_are_the_architectures():
    names = {k for k, v in vars(models).items() if k.islower() and callable(v) and k[:2] != "__"}
    assert names == {name for name in models.__all__ if not name.endswith("_Weights")}


def test_published_weights_come_from_pytorchs_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with pytest.raises(tn.ModelFileError, match=f"mobilenet_v2-7ebf99e0.pth in {tmp_path}/hub/"):
        models.mobilenet_v2(weights="DEFAULT")
    state = {k: torch.from_dlpack(x) for k, x in models.mobilenet_v2().state_dict().items()}
    (tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(state, tmp_path / "hub" / "checkpoints" / "mobilenet_v2-b0353104.pth")
    model = models.mobilenet_v2(pretrained=True)
    assert model.training
    assert model.features[0][0].weight.tolist() == state["features.0.0.weight"].tolist()
    with pytest.raises(tn.ArgumentError, match="one of IMAGENET1K_V1, DEFAULT of ResNet18"):
        models.resnet18(weights=models.ResNet50_Weights.IMAGENET1K_V1)
    with pytest.raises(tn.ArgumentError, match="replace the last layer"):
        models.resnet18(weights="DEFAULT", num_classes=2)
    preprocess = models.ResNet18_Weights.DEFAULT.transforms()
    white = preprocess(Image.new("RGB", (30, 20), "white"))
    assert white.shape == (3, 224, 224)
    assert white[0, 0, 0].item() == pytest.approx((1 - 0.485) / 0.229)
