"""The environment matrix of the descriptors that keep their neighbours in sections by type."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tenon.core.tensor import Tensor
from tenon.md.blocks import TypedBlock
from tenon.md.ops import plugin

if TYPE_CHECKING:
    from tenon.md.descriptors.se_e2_a.config import SeE2aConfig
    from tenon.md.descriptors.se_e3.config import SeE3Config


def typed_environment(
    block: TypedBlock, config: SeE2aConfig | SeE3Config, mean: Tensor, std: Tensor
) -> Tensor:
    """Returns the environment matrix, normalised with the statistics and in their precision."""
    # A graph without this attribute also runs on plug-ins that lack it.
    protection = {"protection": config.env_protection} if config.env_protection else {}
    return plugin.prod_env_mat(  # type: ignore[no-any-return]
        block.vectors.to(mean.dtype),
        block.counts,
        mean[block.atom_type],
        std[block.atom_type],
        cutoff=config.rcut,
        smooth_start=config.rcut_smth,
        sel=config.sel,
        excluded=[int(flag) for flag in config.excluded[block.atom_type]],
        **protection,
    )
