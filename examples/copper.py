"""Train a potential for copper, and melt a crystal with it in LAMMPS. Nothing is downloaded.

ASE's effective-medium theory (EMT) stands in for DFT, and labels the frames.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

try:
    import ase.io
    from ase import Atoms, units
    from ase.build import bulk
    from ase.calculators.emt import EMT
    from ase.calculators.singlepoint import SinglePointCalculator
    from ase.md import Langevin
    from matplotlib.figure import Figure
    from tqdm import tqdm
except ImportError as error:
    raise SystemExit(f'{error}. Run `pip install ".[md]"` in the checkout.') from None

# The temperature in K and the lattice constant in Å of each run that makes training data.
STATES = [(300, 3.61), (700, 3.56), (1100, 3.68), (2200, 3.78), (3000, 3.68), (4000, 3.85)]
STEPS_BETWEEN_FRAMES = 6
# Every fifth frame is kept out of the training data, to test the potential.
TEST_PERIOD = 5
# The temperature and the lattice constant of each run in LAMMPS.
PHASES = {"crystal": (300, 3.61), "liquid": (2000, 3.8)}
MODEL = {
    "type_map": ["Cu"],
    "descriptor": {
        "type": "se_e2_a",
        "rcut": 5.0,
        "rcut_smth": 1.0,
        "sel": [64],
        "neuron": [8, 16, 32],
        "axis_neuron": 8,
        "seed": 1,
    },
    "fitting_net": {"neuron": [64, 64, 64], "seed": 1},
}
# The first half of each run reaches equilibrium, and the second half is averaged.
LAMMPS_RUN = """\
clear
units metal
lattice fcc {lattice}
region box block 0 4 0 4 0 4
create_box 1 box
create_atoms 1 box
mass 1 63.546
pair_style tenon copper.tenon
pair_coeff * * Cu
comm_modify cutoff 9
timestep 0.004
velocity all create {start_temperature} 1
fix move all nvt temp {temperature} {temperature} 0.4
run {half}
reset_timestep 0
compute rdf all rdf 140 cutoff 7
fix average all ave/time 5 {samples} {half} c_rdf[*] file {phase}.rdf mode vector
run {half}
"""


def sample_frames(temperature: float, lattice: float, count: int) -> Iterator[Atoms]:
    """Yields frames of 32 atoms, with their energies, forces and stresses, from a run with EMT."""
    random = np.random.default_rng(round(temperature))
    atoms = bulk("Cu", a=lattice, cubic=True).repeat(2)
    atoms.calc = EMT()
    # Half of this kinetic energy soon becomes potential energy.
    spread = np.sqrt(2 * units.kB * temperature * atoms.get_masses())
    atoms.set_momenta(spread[:, None] * random.normal(size=(len(atoms), 3)))
    dynamics = Langevin(
        atoms, 8 * units.fs, temperature_K=temperature, friction=0.05, fixcm=False, rng=random
    )
    for _ in range(count):
        dynamics.run(STEPS_BETWEEN_FRAMES)
        frame = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True)
        labels = atoms.get_properties(["energy", "forces", "stress"])
        frame.calc = SinglePointCalculator(
            frame, energy=labels["energy"], forces=labels["forces"], stress=labels["stress"]
        )
        yield frame


def write_data(frames_per_state: int) -> None:
    frames = (frame for state in STATES for frame in sample_frames(*state, frames_per_state))
    training = list(tqdm(frames, total=len(STATES) * frames_per_state, unit="frame", disable=None))
    ase.io.write("test.xyz", training[::TEST_PERIOD])
    del training[::TEST_PERIOD]
    ase.io.write("train.xyz", training)


def write_training_input(steps: int) -> None:
    settings = {
        "model": MODEL,
        "learning_rate": {"type": "cosine", "start_lr": 5e-3, "stop_lr": 1e-5},
        "loss": {"start_pref_e": 1, "limit_pref_e": 20, "start_pref_v": 0.2, "limit_pref_v": 1},
        "training": {
            "training_data": {"systems": "train.xyz", "batch_size": 2},
            "numb_steps": steps,
            "seed": 1,
        },
    }
    Path("input.json").write_text(json.dumps(settings, indent=2))


def write_lammps_script(steps: int) -> None:
    samples = max(steps // 10, 1)
    runs = (
        LAMMPS_RUN.format(
            phase=phase,
            lattice=lattice,
            temperature=temperature,
            start_temperature=2 * temperature,
            samples=samples,
            half=5 * samples,
        )
        for phase, (temperature, lattice) in PHASES.items()
    )
    Path("in.copper").write_text("\n".join(runs))


def draw_radial_distributions() -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for phase, (temperature, _) in PHASES.items():
        distance, density = np.loadtxt(f"{phase}.rdf", skiprows=4, usecols=(1, 2), unpack=True)
        axes.plot(distance, density, label=f"{phase}, {temperature} K")
        print(f"The first peak of the {phase} is at {distance[density.argmax()]:.2f} Å.")
    axes.set(title="Copper in LAMMPS", xlabel="r (Å)", ylabel="g(r)", xlim=(1.5, 7), ylim=0)
    axes.legend()
    figure.savefig("rdf.png", dpi=150)


def tenon(command: str) -> None:
    print(f"\n$ tenon {command}", flush=True)
    if status := subprocess.run([sys.executable, "-m", "tenon", *command.split()]).returncode:
        sys.exit(status)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--frames", type=int, default=40, help="Label this many frames at each temperature.")
    add("--steps", type=int, default=3000, help="Train for this many steps.")
    add("--md-steps", type=int, default=1000, help="Run each phase for this many steps.")
    add("--out", type=Path, default=Path("runs/copper"), help="Write all files to this folder.")
    options = parser.parse_args(argv)
    if min(options.frames, options.steps, options.md_steps) < 1:
        parser.error("--frames, --steps and --md-steps must be 1 or more")
    options.out.mkdir(parents=True, exist_ok=True)
    os.chdir(options.out)

    print("Labelling frames of copper with EMT.")
    write_data(options.frames)
    write_training_input(options.steps)
    tenon("md train input.json -o copper.tenon --overwrite")
    tenon("md test -m copper.tenon -s test.xyz -o parity.png")
    write_lammps_script(options.md_steps)
    tenon("lammps -in in.copper -screen none")
    draw_radial_distributions()
    print(f"\nSee {options.out / 'parity.png'} and {options.out / 'rdf.png'}.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
