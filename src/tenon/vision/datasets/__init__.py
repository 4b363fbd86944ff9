"""Image datasets under torchvision's names. They read local files, and download nothing."""

from tenon.vision.datasets.base import DatasetError
from tenon.vision.datasets.cifar import CIFAR10, CIFAR100
from tenon.vision.datasets.fake import FakeData
from tenon.vision.datasets.folder import DatasetFolder, ImageFolder
from tenon.vision.datasets.mnist import KMNIST, MNIST, FashionMNIST

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "KMNIST",
    "MNIST",
    "DatasetError",
    "DatasetFolder",
    "FakeData",
    "FashionMNIST",
    "ImageFolder",
]
