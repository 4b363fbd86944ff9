"""Scripts that Tenon and DeePMD-kit both run. `deepmd.json` holds what DeePMD-kit 3.2.0 wrote.

`python -m tests.lammps.cases build/deepmd/bin/lmp` records it again.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tenon.md import formats
from tests.md.trained_cases import trained

RECORD = Path(__file__).with_name("deepmd.json")
ONE, TWO = "pair_style deepmd three-types.pb", "pair_style deepmd three-types.pb other.pb"
NAMES, MOVE = "pair_coeff * * O H", "velocity all create 330 1 loop geom; fix move all"
DEVIATE = "out_file ${case}.deviation out_freq 2"
CHARGES = "fix q all property/atom q ghost yes; set type 1 charge -0.8; set type 2 charge 0.4"
TO_NANOMETRES = "change_box all x scale 0.1 y scale 0.1 z scale 0.1 remap"
# In these scripts `;` ends a line, and `RUN` stands for a run of a few steps.
CASES = {
    "water": f"pair_style deepmd water.pb; {NAMES}; run 0",
    "more neighbours than sel": f"{ONE}; {NAMES}; {MOVE} nve; RUN",
    "no names": f"{ONE}; pair_coeff * *; run 0",
    "other names": f"{ONE}; pair_coeff * * C O H; run 0",
    "too few names": f"{ONE}; pair_coeff * * H; run 0",
    "NULL": f"{ONE}; pair_coeff * * NULL H; run 0",
    "real units": f"{ONE}; {NAMES}; {MOVE} nve; RUN",
    "parameters": f"pair_style deepmd parameters.pb fparam 0.3 -2 aparam 1.5; {NAMES}; run 0",
    "aparam from a compute": "compute kinetic all ke/atom; "
    f"pair_style deepmd parameters.pb fparam 1 2 aparam_from_compute kinetic; {NAMES}; "
    f"{MOVE} nve; run 0",
    "NPT": f"{ONE}; {NAMES}; {MOVE} npt temp 330 330 0.05 tri 1 1 0.05; RUN",
    "minimisation": f"{ONE}; {NAMES}; minimize 0 0 4 100",
    "overlay": "pair_style hybrid/overlay deepmd three-types.pb zbl 1 2; "
    f"pair_coeff * * deepmd O H; pair_coeff * * zbl 2 2; {MOVE} nve; RUN",
    "fix adapt": f"{ONE}; {NAMES}; variable part equal 0.3; "
    "fix part all adapt 0 pair deepmd scale * * v_part; run 0",
    "deviation": f"{TWO} {DEVIATE}; {NAMES}; {MOVE} nve; RUN",
    "atomic deviation": f"{TWO} {DEVIATE} atomic relative 0.01; {NAMES}; run 0",
    "deviation of three": f"{TWO} other.pb {DEVIATE} relative_v 0.001; {NAMES}; run 0",
    "real units, deviation": f"{TWO} {DEVIATE}; {NAMES}; run 0",
    "real units, relative": f"{TWO} {DEVIATE} relative 0.2 relative_v 0.02; {NAMES}; run 0",
    "restart": f"{TWO} {DEVIATE}; {NAMES}; {MOVE} nve; run 1; write_restart state; clear; "
    f"read_restart state; {TWO} {DEVIATE}; {NAMES}; fix move all nve; WATCH; run 3",
    "ranges of types": f"{ONE}; pair_coeff 1*2 1*2 O H; run 0",
    # The solver depends on the cutoff, so these two use a model whose cutoff is exact in float32.
    "pppm": f"{CHARGES}; pair_style deepmd parameters.pb fparam 1 2 aparam 3; {NAMES}; "
    "kspace_style pppm 1e-4; run 0",
    "overlay with pppm": f"{CHARGES}; pair_style hybrid/overlay deepmd parameters.pb fparam 1 2 "
    "aparam 3 zbl 1 2; pair_coeff 1* *2 deepmd O H; pair_coeff * * zbl 2 2; "
    "kspace_style pppm 1e-4; run 0",
    "nano units, relative": f"{TO_NANOMETRES}; {TWO} {DEVIATE} relative 0.2 relative_v 0.02; "
    f"{NAMES}; run 0",
}
WATCH = (
    "compute energy all pe/atom; compute stress all centroid/stress/atom NULL pair; "
    "group watched id 1:192:64; thermo_style custom step pe vol pxx pyy pzz pxy pxz pyz; "
    "dump atoms watched custom 4 ${case}.atoms id fx fy fz c_energy c_stress[*]; "
    "dump_modify atoms sort id format float %.12g header no"
)
THERMO = " ".join(f"$({name}:%.12g)" for name in ["pe", "vol", "pxx", "pzz", "pxy", "pyz"])


def prepare(folder):
    """Writes the script `in.cases` and the files that it reads."""
    for name in ("water.lmp", "water.pb", "three-types.pb", "parameters.pb"):
        shutil.copyfile(trained(name), folder / name)
    model = folder / "three-types.pb"
    weight = formats.read(model).fitting.nets[0].layers[0].weight
    other = model.read_bytes().replace(weight.tobytes(), (1.5 * weight).tobytes())
    (folder / "other.pb").write_bytes(other)
    script = ""
    for number, (name, lines) in enumerate(CASES.items()):
        units = name.split()[0] if " units" in name else "metal"
        script += f"clear; variable case string {number}; units {units}; atom_modify map yes; "
        script += "read_data water.lmp; change_box all triclinic; mass 1 16; mass 2 2; "
        script += f"WATCH; {lines}; "
        script += f'print "{THERMO}" file {number}.thermo; '
    script = script.replace("WATCH", WATCH).replace("RUN", "run 4").replace("; ", "\n")
    (folder / "in.cases").write_text(script)


def results(folder, name):
    """Returns the tables that a case wrote, and the header of its deviation file."""
    tables = {}
    for path in sorted(folder.glob(f"{list(CASES).index(name)}.*")):
        tables[path.suffix[1:]] = np.loadtxt(path, ndmin=2).tolist()
        if path.suffix == ".deviation":
            tables["header"] = [line for line in path.read_text().splitlines() if "#" in line]
    tables["atoms"] = tables["atoms"][-3:]
    return tables


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        subprocess.run([Path(sys.argv[1]).absolute(), "-in", "in.cases"], cwd=scratch, check=True)
        lines = [f'"{name}": {json.dumps(results(Path(scratch), name))}' for name in CASES]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
