"""Each layout of real models in LAMMPS, against DeePMD-kit's answers."""

import pytest

from tests.lammps import frames
from tests.md.trained_cases import trained

MODELS = ["attention.pb", "attention-pt.pth", "stripped.pb", "stripped-pt.pth", "hybrid.pb"]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("descriptors")
    return folder, [frames.convert(trained(f"{name}"), folder) for name in MODELS]


@pytest.mark.parametrize(("ranks", "cases"), [(1, ["tiny", "open"]), (4, ["triclinic"])])
def test_energies_forces_and_virials_of_atoms_match(converted, ranks, cases):
    folder, models = converted
    chosen = [(*model, {case: known[case] for case in cases}) for *model, known in models]
    errors = frames.largest_errors(folder, chosen, ranks)
    assert len(errors) == len(MODELS)
    for name, by_field in errors.items():
        assert by_field.keys() == {"atom_energy", "force", "atom_virial"}
        assert all(error < 1e-10 for error in by_field.values()), (name, by_field)
