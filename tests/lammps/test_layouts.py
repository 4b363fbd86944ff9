"""The pair style fills a graph's slots as the file's metadata asks. The graphs here are toys."""

import numpy as np
import pytest

import tenon as tn
from tenon.graph.export import to_export_graph
from tenon.graph.specs import Spec, trace_specs
from tenon.io.model_file import write_model
from tenon.md.geometry import reference_neighbours
from tests.lammps.running import BOX, COORD, SYSTEM, TYPES, lammps, start

CUTOFF, FPARAM, APARAM = 3.5, 0.7, -0.2
# For each file: its sel, and which of the flags mixed_types, sorted and nearest_overall it sets.
LAYOUTS = {
    "mixed": ([20], {"mixed_types"}),
    "mixed-tight": ([5], {"mixed_types"}),
    "mixed-sorted": ([9], {"mixed_types", "sorted"}),
    "sorted": ([3, 9, 0], {"sorted"}),
    "nearest-overall": ([1, 1, 4], {"nearest_overall"}),
}
# The model's types for LAMMPS's types 1 and 2.
MAPPINGS = {"C O": [2, 0], "NULL H": [-1, 1]}


def stiffness(flags, slot, neighbour_type, atom_type):
    """Each neighbour is on a spring. In a sorted file its stiffness depends on the slot."""
    return (1 + slot * ("sorted" in flags)) * (2 + neighbour_type) * (1 + 3 * atom_type)


def write_springs(path, sel, flags, /, **metadata):
    is_mixed, slots = "mixed_types" in flags, sum(sel)
    suffixes = [""] if is_mixed else [f"_{atom_type}" for atom_type in range(len(sel))]
    specs = {}
    for suffix in suffixes:
        rows = f"rows{suffix}"
        specs[f"vectors{suffix}"] = Spec((rows, slots, 3), tn.float64)
        specs[f"parameters{suffix}"] = Spec((rows, 2), tn.float64)
        if is_mixed:
            specs["neighbour_types"] = Spec((rows, slots), tn.int32)
            specs["atom_types"] = Spec((rows,), tn.int32)
        else:
            specs[f"counts{suffix}"] = Spec((rows, len(sel)), tn.int32)

    def run(*args):
        inputs, outputs = dict(zip(specs, args, strict=True)), {}
        slot = tn.tensor(np.concatenate([np.arange(count) for count in sel]))
        for section, suffix in enumerate(suffixes):
            if is_mixed:
                types, centre = inputs["neighbour_types"], inputs["atom_types"][:, None]
                is_filled = types >= 0
            else:
                types, centre = tn.tensor(np.arange(len(sel)).repeat(sel)), section
                is_filled = slot < inputs[f"counts{suffix}"].index_select(1, types)
            vectors, parameters = inputs[f"vectors{suffix}"], inputs[f"parameters{suffix}"]
            scale = parameters[:, :1] + 2 * parameters[:, 1:]
            springs = (stiffness(flags, slot, types, centre) * is_filled).double() * scale
            outputs[f"energy{suffix}"] = (springs * vectors.square().sum(2)).sum(1) / 2
            outputs[f"gradient{suffix}"] = springs[..., None] * vectors
        return outputs

    keys = {"interface": 2, "cutoff": CUTOFF, "sel": " ".join(map(str, sel)), "type_map": "O H C"}
    keys |= {"precision": "float64", "frame_parameters": 1, "atom_parameters": 1}
    keys |= dict.fromkeys(flags, 1) | metadata
    graph = to_export_graph(trace_specs(run, specs), len(specs), None)
    write_model(path, graph, {f"md.{key}": str(value) for key, value in keys.items()}, {})


def expected_energies_and_forces(sel, flags, types):
    table = np.zeros((len(types), 4))
    for atom, atom_type in enumerate(types):
        vectors, neighbours = reference_neighbours(COORD, BOX, types, atom, CUTOFF)
        if "nearest_overall" in flags:
            neighbours = neighbours[: sum(sel)]
        counts = [0] * len(sel)
        for vector, other in zip(vectors, neighbours, strict=False):
            section = 0 if "mixed_types" in flags else types[other]
            if counts[section] < sel[section]:
                spring = stiffness(flags, counts[section], types[other], atom_type)
                gradient = (FPARAM + 2 * APARAM) * spring * vector
                table[atom] += [gradient @ vector / 2, *gradient]
                table[other, 1:] -= gradient
                counts[section] += 1
    return table


@pytest.mark.parametrize("ranks", [1, 2])
def test_slots_hold_the_neighbours_that_the_layout_asks_for(tmp_path, ranks):
    script = f"processors 1 1 *; {SYSTEM}; compute energy all pe/atom; "
    for name, layout in LAYOUTS.items():
        write_springs(tmp_path / name, *layout)
        for number, elements in enumerate(MAPPINGS):
            script += f"""pair_style tenon {name} {name} fparam {FPARAM} aparam {APARAM}
                pair_coeff * * {elements}
                dump all all custom 1 {name}.{number} c_energy fx fy fz
                dump_modify all sort id header no format float %.17g; run 0; undump all; """
    output = lammps(tmp_path, script=script, ranks=ranks)
    for name, layout in LAYOUTS.items():
        for number, mapping in enumerate(MAPPINGS.values()):
            expected = expected_energies_and_forces(*layout, np.take(mapping, TYPES))
            actual = np.loadtxt(tmp_path / f"{name}.{number}")
            np.testing.assert_allclose(actual, expected, atol=1e-10, err_msg=name)
    assert output.count("more than 5 neighbours, the sel of mixed-tight.") == len(MAPPINGS)
    assert "the sel of mixed." not in output
    assert not np.loadtxt(tmp_path / "model_devi.out")[:, 1:].any()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"interface": 3}, "interface version 3, and this pair style reads versions 1 and 2"),
        ({"sel": 6}, "is damaged"),
        ({"sel": "2 2 1"}, "is damaged"),
        ({"sel": "2 2 1", "mixed_types": 0}, "is damaged"),
        ({"sorted": "yes"}, "is damaged"),
        ({"type_map": ""}, "is damaged"),
        ({"frame_parameters": 0, "atom_parameters": 0}, "is damaged"),
    ],
)
def test_metadata_that_does_not_describe_the_graph_is_refused(tmp_path, metadata, message):
    path = tmp_path / "model"
    write_springs(path, [5], {"mixed_types"}, **metadata)
    status, output = start(tmp_path, script="units metal; pair_style tenon model")
    assert status == 1
    assert message in output
