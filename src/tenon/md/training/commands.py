"""The work of the commands that `tenon md` and `tenon dp` share, other than training."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError
from tenon.core.files import replace_atomically
from tenon.md.config import MAX_RCUT, PotentialConfig
from tenon.md.training import bias, evaluation, statistics
from tenon.md.training.data import System, read_systems
from tenon.md.training.deepmd_files import load_potential

Log = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class DataSelection:
    """The systems that a command reads."""

    paths: Sequence[str]
    data_format: str | None = None
    # The most frames to take from each system, or 0 or None for all.
    max_frames: int | None = None
    # If this is given, each system's frames are shuffled first.
    shuffle: np.random.RandomState | None = None
    # A relative path that does not exist in the working folder is looked up here.
    base_folder: Path = Path()

    def read(self, models: Sequence[PotentialConfig], labels: Collection[str]) -> list[System]:
        """Reads the systems, and checks that every model can evaluate them."""
        parameters = {
            (model.fitting.numb_fparam, model.fitting.numb_aparam) for model in models
        } or {(0, 0)}
        if len(parameters) > 1:
            raise ArgumentError(
                "the models must have the same (numb_fparam, numb_aparam), got "
                f"{sorted(parameters)}. Compare models that take the same parameters."
            )
        # A default stands in for a missing fparam.npy only if all the models agree on it.
        defaults = {model.fitting.default_fparam for model in models}
        fparam = defaults.pop() if len(defaults) == 1 else ()
        systems = read_systems(
            self.paths, labels, parameters.pop(), self.base_folder, self.data_format, fparam
        )
        for system in systems:
            if system.type_map is None and len({model.type_map for model in models}) > 1:
                raise ArgumentError(
                    f"system {system.name} does not name its types, and the models differ in "
                    "type_map. Add a type_map.raw to the system."
                )
            for model in models:
                system.with_type_map(model.type_map)
        return [self._select_frames(system) for system in systems]

    def _select_frames(self, system: System) -> System:
        if self.shuffle is not None:
            system = system.select_frames(self.shuffle.permutation(system.frames))
        return system.select_frames(slice(self.max_frames or None))


def compare_with_labels(
    model: Path, data: DataSelection, atomic: bool = False
) -> Iterator[evaluation.SystemTest]:
    """Yields a model's predictions for each system, beside the labels."""
    potential = load_potential(model)
    labels = [*evaluation.QUANTITIES, "atom_pref", *(["atom_ener"] if atomic else [])]
    systems = data.read([potential.config], labels)
    for system in systems:
        if system.all_arrays.keys().isdisjoint(evaluation.QUANTITIES):
            raise ArgumentError(
                f"system {system.describe_missing('energy')}, and no forces or virials either. "
                "Test on labelled data."
            )
        if atomic and "atom_ener" not in system.all_arrays:
            raise ArgumentError(f"system {system.describe_missing('atom_ener')}. Leave out -a.")
    for system in systems:
        yield evaluation.compare_system(potential, system)


def write_model_deviations(
    models: Sequence[Path],
    data: DataSelection,
    output: Path,
    options: evaluation.DeviationOptions,
    log: Log,
) -> None:
    potentials = [load_potential(path) for path in models]
    if output.exists() and any(path.exists() and output.samefile(path) for path in models):
        raise ArgumentError(f"{output} is one of the models. Choose another output.")
    labels = evaluation.QUANTITIES if options.real_error else ()
    systems = data.read([potential.config for potential in potentials], labels)
    for name in labels:
        lacking = [system for system in systems if name not in system.arrays]
        if lacking and name == "force":
            raise ArgumentError(
                f"system {lacking[0].describe_missing(name)}, in some or all of its frames. The "
                "real error needs labelled data."
            )
        if lacking:
            log(
                f"Warning: {len(lacking)} of {len(systems)} systems, such as {lacking[0].name}, "
                f"have frames with no {name}. Its error is measured from 0 there, as in DeePMD-kit."
            )
    with replace_atomically(output) as file:
        for system in systems:
            rows = evaluation.model_deviations(potentials, system, options)
            for line in evaluation.format_deviation_table(system.name, rows, options):
                file.write(f"{line}\n".encode())
    log(f"Wrote {output}, for {sum(system.frames for system in systems)} frames.")


def neighbour_statistics(
    data: DataSelection, cutoff: float, type_map: Sequence[str] | None, mixed_types: bool
) -> tuple[tuple[str, ...], float, Array]:
    """Returns the types' names, the smallest distance, and the most neighbours of each type.

    With `mixed_types` all atoms count as one type.
    """
    if cutoff > MAX_RCUT:
        raise ArgumentError(f"the cutoff is {cutoff:g} Å. Use one of at most {MAX_RCUT:g} Å.")
    systems = data.read([], ())
    names = tuple(type_map or dict.fromkeys(x for s in systems for x in s.type_map or ()))
    names = names or tuple(map(str, range(max(system.types.max() for system in systems) + 1)))
    systems = [system.with_type_map(names) for system in systems]
    counts = [
        statistics.max_neighbours(system, cutoff, len(names), mixed_types) for system in systems
    ]
    distance = min(statistics.min_distance(system, cutoff) for system in systems)
    return names, distance, np.max(counts, 0)


def change_bias(
    model: PotentialConfig,
    values: Sequence[float] | None,
    data: DataSelection,
    mode: str,
    log: Log,
) -> PotentialConfig:
    """Returns the model with the energy biases `values`, or else with biases fitted to `data`."""
    if values:
        changed = bias.set_bias(model, values)
    else:
        changed = bias.fit_bias(model, data.read([model], ["energy"]), mode == "set")
    for line in bias.describe_change(model, changed):
        log(line)
    return changed
