"""Molecular dynamics with DeePMD potentials. Energies are in eV and lengths in Å."""

import importlib
from typing import TYPE_CHECKING

from tenon.core.extras import require

__all__ = ["Calculator", "Potential"]

if TYPE_CHECKING:
    from tenon.md.calculator import Calculator
    from tenon.md.potential import Potential
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'tenon.md' has no attribute '{name}'")
        if name == "Calculator":
            require("ase", "md", "the ASE calculator")
        return getattr(importlib.import_module(f"tenon.md.{name.lower()}"), name)
