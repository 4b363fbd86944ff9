"""ONNX Runtime's exceptions, as the classes of Tenon's that are raised in their place."""

from tenon.core.errors import ModelFileError, TenonError

__all__ = [
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "RuntimeException",
]

Fail = InvalidArgument = RuntimeException = TenonError
InvalidGraph = InvalidProtobuf = NoSuchFile = ModelFileError
