"""The elements' ground-state electron configurations, as the inputs of a type embedding."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError

_SYMBOLS = """
H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr
Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb
Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr Rf
Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og
"""
_ELEMENTS = _SYMBOLS.split()
_SUBSHELLS = "1s 2s 2p 3s 3p 3d 4s 4p 4d 4f 5s 5p 5d 5f 6s 6p 6d 7s 7p"
_MADELUNG_ORDER = "1s 2s 2p 3s 3p 4s 3d 4p 5s 4d 5p 6s 4f 5d 6p 7s 5f 6d 7p"
_NUM_ORBITALS = {"s": 1, "p": 3, "d": 5, "f": 7}
# The exceptions to the Madelung rule. One electron moves from the first subshell to the second, and
# two do if the element is listed twice.
_EXCEPTIONS = {
    ("4s", "3d"): "Cr Cu",
    ("5s", "4d"): "Nb Mo Ru Rh Pd Pd Ag",
    ("4f", "5d"): "La Ce Gd",
    ("6s", "5d"): "Pt Au",
    ("5f", "6d"): "Ac Th Th Pa U Np Cm",
    ("7s", "6d"): "Ds Rg",
}


def _count_electrons(element: str) -> dict[str, int]:
    """Returns the number of electrons in each subshell."""
    remaining = _ELEMENTS.index(element) + 1
    counts = {}
    for subshell in _MADELUNG_ORDER.split():
        counts[subshell] = min(remaining, 2 * _NUM_ORBITALS[subshell[1]])
        remaining -= counts[subshell]
    for (source, target), elements in _EXCEPTIONS.items():
        moved = elements.split().count(element)
        counts[source] -= moved
        counts[target] += moved
    return counts


def _occupations(element: str) -> list[bool]:
    """Returns whether each orbital has a second electron, and whether it has a first."""
    counts = _count_electrons(element)
    occupations = []
    for subshell in _SUBSHELLS.split():
        num_orbitals = _NUM_ORBITALS[subshell[1]]
        for orbital in range(num_orbitals):
            occupations += [counts[subshell] > num_orbitals + orbital, counts[subshell] > orbital]
    return occupations


def are_elements(type_map: Sequence[str]) -> bool:
    return all(name in _ELEMENTS for name in type_map)


def electron_configurations(type_map: Sequence[str]) -> Array:
    """Returns the (types, 118) features that `use_econf_tebd` selects.

    A row has unit length. An entry is positive for an occupied spin orbital, or else negative.
    """
    if not type_map or not are_elements(type_map):
        raise ArgumentError(
            f"use_econf_tebd: expected chemical symbols in type_map, got {list(type_map)}. Name "
            "each type after its element."
        )
    signs = np.where([_occupations(name) for name in type_map], 1.0, -1.0)
    return signs / math.sqrt(signs.shape[1])
