"""`DP`: a `tenon.md.Calculator` with the arguments of DeePMD-kit's ASE calculator."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tenon.md.calculator import Calculator
from tenon.stand_ins.deepmd.infer import DeepPot

__all__ = ["DP"]


class DP(Calculator):
    """An ASE calculator. Its attribute `dp` is the model's `DeepPot`.

    `neighbor_list`, `head` and `nlist_backend` have no effect. Other keywords are ASE's.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        label: str = "DP",
        type_dict: Mapping[str, int] | None = None,
        neighbor_list: Any = None,
        head: str | None = None,
        nlist_backend: str = "auto",
        **kwargs: Any,
    ) -> None:
        self.dp = DeepPot(model)
        self.type_dict = type_dict or {name: i for i, name in enumerate(self.dp.get_type_map())}
        super().__init__(self.dp.potential, type_dict=self.type_dict, label=label, **kwargs)

    def _get_name(self) -> str:
        return "DP"
