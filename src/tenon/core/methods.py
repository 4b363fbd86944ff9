"""The op table adds `Tensor`'s methods as its ops are declared. `methods.pyi` lists them."""

from tenon._runtime import TensorBase


class Methods(TensorBase):
    __slots__ = ()
