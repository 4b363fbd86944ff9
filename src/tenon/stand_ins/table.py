"""What a command finds under `tenon exec`, in place of other tools' programs and modules."""

from typing import NamedTuple


class ModuleStandIn(NamedTuple):
    """A module of Tenon's that stands in for another project's module.

    Without `names`, `source` replaces the whole module, and its submodules replace the submodules.
    With `names`, an installed module keeps all but those names, and its own values of them stay in
    its dictionary `__tenon_originals__`. If it is not installed, `source` replaces it whole.
    """

    source: str
    names: tuple[str, ...] = ()


# Maps a program's name to the `tenon` command that it runs.
PROGRAMS: dict[str, str] = {"dp": "dp", "lmp": "lammps"}

# A parent package that is not installed, as `a` may be for `a.b`, is supplied as an empty one.
MODULES: dict[str, ModuleStandIn] = {
    "deepmd": ModuleStandIn("tenon.stand_ins.deepmd"),
    "onnxruntime": ModuleStandIn("tenon.stand_ins.onnxruntime", ("InferenceSession", "IOBinding")),
    "paddle.inference": ModuleStandIn(
        "tenon.stand_ins.paddle_inference", ("Config", "create_predictor")
    ),
}
