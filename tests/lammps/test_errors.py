import pytest

import tenon as tn
from tests.lammps.running import SYSTEM, model, start

STYLE = "pair_style tenon model; pair_coeff * *"
BAD_SCRIPTS = {
    f"{STYLE}; create_atoms 1 single 9 1 1; create_atoms 2 single 9 1 1": "17 and atom 18 overlap",
    # The position overflows on a step without a neighbour list build, so LAMMPS does not notice.
    f"{STYLE}; create_atoms 1 single 9 1 1; group far id 17; velocity far set 1e300 0 0; "
    "timestep 1e300; neigh_modify every 9 check no; fix 1 far nve": "of atom 17 is not finite",
    "pair_style tenon model; pair_coeff * * O Xe": "model has no element Xe. Use O, H, or NULL",
    "pair_style tenon model; pair_coeff 1 1 O H": "must cover all 2 atom types",
    "pair_style tenon absent.pb": "cannot open the model absent.pb: No such file",
    "pair_style tenon été.pb": "LAMMPS alters a name that is not ASCII",
    "pair_style tenon pointer.pb": "pointer.pb: this is a Git LFS pointer",
    "pair_style tenon .": ".: this is a folder, not a DeePMD-kit model",
    "pair_style tenon half": "half: ",
    "pair_style tenon network": "network is a Tenon model, but not a potential",
    "pair_style tenon model ttm 1": "keyword ttm is not implemented",
    "pair_style tenon atomic": "no model is named",
    "pair_style tenon model out_freq 1.5": "out_freq takes one whole number",
    "pair_style tenon model fparam 1": "model takes 0 values of fparam, but is given 1",
    "pair_style tenon heated": "heated takes 1 values of fparam, but is given 0",
    "pair_style tenon heated fparam_from_compute t; pair_coeff * *": "no compute with the ID t",
    "pair_style tenon model model out_file no/where": "cannot write no/where: No such file",
    f"newton off on; {STYLE}": "need `newton on`",
    f"{STYLE}; write_restart state; clear; read_restart state": "Repeat pair_style and pair_coeff",
    "clear; pair_style tenon model": "no meaning in lj units",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    model(folder / "model")
    model(folder / "heated", numb_fparam=1)
    whole = (folder / "model").read_bytes()
    (folder / "half").write_bytes(whole[: len(whole) // 2])
    (folder / "pointer.pb").write_text("version https://git-lfs.github.com/spec/v1\n")
    tn.export(tn.nn.Linear(1, 1), folder / "network", {"x": tn.ones(1, 1)})
    return folder


@pytest.mark.parametrize(("lines", "message"), BAD_SCRIPTS.items(), ids=BAD_SCRIPTS.values())
def test_an_error_stops_every_rank_with_one_message(folder, lines, message):
    status, output = start(folder, script=f"{SYSTEM}; {lines}; run 1; print survived", ranks=2)
    errors = [line for line in output.splitlines() if line.startswith("ERROR")]
    assert (status, len(errors), "survived" in output) == (1, 1, False), output
    assert errors[0].startswith("ERROR: pair_style tenon: ")
    assert message in errors[0]
