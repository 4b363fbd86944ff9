"""The mixed and the sorted neighbour lists, against a search of all pairs."""

import itertools

import numpy as np
import pytest

import tenon as tn
from tenon.md import geometry

CUTOFF, FRAMES, ATOMS = 4.0, 2, 70
BOXES = {
    "not periodic": None,
    "triclinic": [[9, 0, 0], [14, 8, 0], [-7, 11, 10]],
    "thinner than the cutoff": [[2.5, 0, 0], [1, 9, 0], [0.3, -1, 11]],
}
ROWS = list(itertools.product(range(FRAMES), range(0, ATOMS, 3)))


def random_frames(name):
    """Returns frames whose types differ, with virtual atoms among them."""
    rng = np.random.default_rng(1)
    box = BOXES[name] and np.tile(np.reshape(BOXES[name], 9), (FRAMES, 1))
    return rng.uniform(-5, 5, (FRAMES, ATOMS, 3)), box, rng.integers(-1, 3, (FRAMES, ATOMS))


def all_neighbours(coord, box, types, frame, atom):
    cell = None if box is None else box[frame]
    return geometry.reference_neighbours(coord[frame], cell, types[frame], atom, CUTOFF)


def assert_slots_hold(vectors, atoms, expected_vectors, expected_atoms):
    filled = len(expected_atoms)
    assert atoms.tolist() == [*expected_atoms, *[-1] * (len(atoms) - filled)]
    # The two images of an atom itself are equally far, and opposite.
    np.testing.assert_allclose(abs(vectors[:filled]), abs(expected_vectors), atol=1e-12)
    assert not vectors[filled:].any()


@pytest.mark.parametrize("name", BOXES)
@pytest.mark.parametrize(("slots", "threads"), [(9, 1), (200, 2)])
def test_mixed_slots_hold_the_nearest_atoms_of_any_type(name, slots, threads):
    coord, box, types = frames = random_frames(name)
    with tn.flags(threads=threads):
        found = geometry.find_mixed_neighbours(*frames, CUTOFF, slots, sort=True)
        unsorted = geometry.find_mixed_neighbours(*frames, CUTOFF, slots)
    for frame, atom in ROWS:
        vectors, atoms, counts, slot_types = (x.numpy()[frame, atom] for x in found)
        expected_vectors, expected = all_neighbours(coord, box, types, frame, atom)
        assert counts == [len(expected)]
        assert_slots_hold(vectors, atoms, expected_vectors[:slots], expected[:slots])
        assert (slot_types == np.where(atoms < 0, -1, types[frame, atoms])).all()
    assert (np.sort(unsorted.atoms.numpy()) == np.sort(found.atoms.numpy())).all()
    assert ((unsorted.types.numpy() < 0) == (found.types.numpy() < 0)).all()


@pytest.mark.parametrize("name", BOXES)
@pytest.mark.parametrize("nearest_overall", [False, True])
def test_sorted_sections_hold_the_nearest_atoms_of_their_type(name, nearest_overall):
    coord, box, types = frames = random_frames(name)
    sel = (2, 0, 7)
    found = geometry.find_neighbours(
        *frames, CUTOFF, sel, sort=True, nearest_overall=nearest_overall
    )
    for frame, atom in ROWS:
        vectors, atoms, counts = (x.numpy()[frame, atom] for x in found)
        near_vectors, near = all_neighbours(coord, box, types, frame, atom)
        candidates = near[: sum(sel)] if nearest_overall else near
        for atom_type, section in enumerate(np.split(np.arange(sum(sel)), np.cumsum(sel)[:-1])):
            kept = np.flatnonzero(types[frame, candidates] == atom_type)[: len(section)]
            assert_slots_hold(vectors[section], atoms[section], near_vectors[kept], near[kept])
            assert min(counts[atom_type], len(section)) == len(kept)
        assert (counts > sel).any() == (np.bincount(types[frame, near], minlength=3) > sel).any()


def test_shared_types_equal_types_repeated_for_each_frame():
    coord, box, types = random_frames("triclinic")
    shared = geometry.find_mixed_neighbours(coord, box, types[0], CUTOFF, 30)
    repeated = geometry.find_mixed_neighbours(coord, box, types[[0, 0]], CUTOFF, 30)
    for a, b in zip(shared, repeated, strict=True):
        np.testing.assert_array_equal(a.numpy(), b.numpy())


def test_an_error_names_the_frame_whose_real_atoms_overlap():
    coord, types = np.zeros((3, 2, 3)), np.array([[0, -1], [-1, 1], [1, 0]])
    with pytest.raises(tn.ArgumentError, match=r"in frame 12, .*atoms 0 and 1 overlap"):
        geometry.find_mixed_neighbours(coord, None, types, CUTOFF, 4, 10)
