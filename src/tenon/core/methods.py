"""A base class of `Tensor` that exists for type checkers.

Declaring an op adds its method to `Tensor` at run time. The generated stub `methods.pyi` lists
those methods on this class.
"""

from tenon._runtime import TensorBase


class Methods(TensorBase):
    __slots__ = ()
