import shutil
from pathlib import Path

import dpdata
import numpy as np
import pytest

from tenon.md.training.data import read_systems
from tenon.md.training.errors import InputError
from tenon.md.training.run import TrainingRun
from tests.md.training.samples import SYSTEMS, random_arrays, write_input, write_system

LABELS = ("energy", "force", "virial")
A = random_arrays(**SYSTEMS["a"])


def read(*paths, **options):
    return [system.with_type_map(("O", "H")) for system in read_systems(paths, LABELS, **options)]


def assert_is_a(system, atol=0.0):
    assert system.types.tolist() == SYSTEMS["a"]["types"]
    for name, array in system.float64_arrays(slice(None)).items():
        np.testing.assert_allclose(array.reshape(A[name].shape), A[name], rtol=0, atol=atol)
    assert {"coord", "box", *LABELS} <= set(system.arrays)


def test_a_folder_is_searched_in_the_order_of_names():
    Path("data/loop").symlink_to("..")
    a, b, c = read("data")
    assert_is_a(a)
    assert (b.name, set(b.arrays), c.frames) == ("data/b", {"coord", "energy", "force"}, 7)


def test_a_relative_path_falls_back_to_the_input_files_folder():
    write_system("other/data/a", [0, 1], 1)
    write_system("other/data/d", [0, 1, 1], 1)
    assert [system.atoms for system in read("data/a", "data/d", base_folder=Path("other"))] == [
        18,
        3,
    ]


def test_sets_are_joined_however_they_are_saved():
    shutil.rmtree("data/a/set.000")
    for folder, frames in (("set.000", slice(2)), ("set.001", slice(2, 3))):
        Path("data/a", folder).mkdir()
        for name, array in A.items():
            saved = np.asfortranarray(array[frames].astype(">f4"))
            np.save(
                f"data/a/{folder}/{name}",
                saved.reshape(-1, 18, 3) if name == "force" else saved,
            )
    Path("data/a/set.001/box.npy").rename("data/a/set.001/BOX.NPY")
    Path("data/a/type.raw").write_bytes(b"\xef\xbb\xbf" + b"2\t0 0.0\r\n\r\n" * 6)
    Path("data/a/type_map.raw").write_text("H Xe\r\nO\n\n")
    assert_is_a(*read("data/a", num_parameters=(2, 1)), atol=2e-6)


def test_hdf5_and_the_formats_of_dpdata():
    system = dpdata.LabeledSystem("data/a", fmt="deepmd/npy")
    for group in ("x/one", "two"):
        system.to("deepmd/hdf5", f"{group[-3:]}.H5#{group}", comp_prec=np.float64)
    system.to("deepmd/raw", "raw")
    assert_is_a(*read("one.H5"))
    assert_is_a(*read("one.H5#/x/one"))
    assert_is_a(*read("raw", data_format="deepmd/raw"))
    with pytest.raises(InputError, match=r"two\.H5: cannot be read"):
        read("two.H5#one")
    Path("pair.xyz").write_text(
        '2\nLattice="5 0 0 0 5 0 0 0 5" Properties=species:S:1:pos:R:3:force:R:3 energy=-3.5\n'
        "H 0 0 0 0.5 0 0\nO 1 0 0 -0.5 0 0\n"
    )
    (pair,) = read("pair.xyz")
    assert pair.arrays["energy"].tolist() == [-3.5]
    assert pair.arrays["force"][0, pair.types == 1].tolist() == [[0.5, 0, 0]]


def write_raw(folder, names=("coord", "box", *LABELS, "fparam"), encoding="utf-8"):
    Path(folder).mkdir(parents=True)
    np.savetxt(f"{folder}/type.raw", SYSTEMS["a"]["types"], "%d")
    for name in names:
        np.savetxt(f"{folder}/{name}.raw", A[name], newline="\r\n", encoding=encoding)


def test_raw_files_are_read_like_numpy_files():
    write_raw("raw/1", encoding="utf-8-sig")
    write_raw("raw/2", ("coord", "fparam"))
    Path("raw/1/type_map.raw").write_text("O H", "utf-8-sig")
    Path("raw/2/nopbc").touch()
    labelled, bare = read("raw", data_format="deepmd/raw", num_parameters=(2, 0))
    assert_is_a(labelled)
    assert (set(bare.arrays), bare.types.tolist()) == ({"coord", "fparam"}, SYSTEMS["a"]["types"])
    assert bare.describe_missing("force") == "raw/2 has no force (looked for force.raw)"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("coord", b"", r"coord\.raw cannot be read .*no data"),
        ("box", b"7 7 7", r"box\.raw has the shape \(3,\), and needs \(3, 9\)"),
        ("energy", b"1\n2,5\n3", r"energy\.raw cannot be read .*'2,5'"),
        ("type_map", "O H".encode("utf-16"), r"type_map\.raw is not UTF-8 text"),
        ("type_map", b"O,H", r"names only 1 types, numbered from 0: \['O,H'\]"),
    ],
)
def test_a_bad_raw_file_is_named(name, content, message):
    write_raw("raw")
    Path(f"raw/{name}.raw").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read("raw", data_format="deepmd/raw")


DUMP = (
    "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n0 5\n0 6\n0 7\n"
    "ITEM: ATOMS id type x y z\n1 2 1 1 1\n2 1 2 1 1\n"
)


def test_dpdata_reads_formats_without_labels():
    Path("run.dump").write_text(DUMP)
    Path("POSCAR").write_text("\n1\n5 0 0\n0 6 0\n0 0 7\nH O\n1 1\nCartesian\n1 1 1\n2 1 1\n")
    for system in read("run.dump", "POSCAR"):
        assert set(system.arrays) == {"coord", "box"}
        np.testing.assert_allclose(system.arrays["coord"][0, system.types == 0], [[2, 1, 1]])
        np.testing.assert_allclose(system.arrays["box"][0], np.diag([5, 6, 7]).ravel())


@pytest.mark.parametrize(("old", "new"), [("pp pp pp", "pp pp fs"), ("y z", "y z element")])
def test_a_dump_that_dpdata_would_misread_is_refused(old, new):
    Path("run.dump").write_text(DUMP.replace(old, new))
    with pytest.raises(InputError, match=f"{new}', and dpdata ignores"):
        read("run.dump")


def test_frames_of_an_xyz_file_keep_their_own_boundaries_and_labels():
    head = '2\nLattice="5 0 0 0 5 0 0 0 5" Properties=species:S:1:pos:R:3:force:R:3 energy=-3.5'
    atoms = ["H 0 0 0 0.5 0 0\n", "O 1 0 0 -0.5 0 0\n"]
    notes = ["", 'pbc="F F F"', 'stress="1 0 0 0 0 0 0 0 0"', ""]
    frames = [f"{head} {note}\n" + "".join(atoms[:: (-1) ** i]) for i, note in enumerate(notes)]
    Path("all.xyz").write_text("".join(frames))
    plain, open_, stressed = read("all.xyz")
    assert plain.arrays["force"][:, plain.types == 1, 0].tolist() == [[0.5], [0.5]]
    assert ("virial" in plain.arrays, "box" in open_.arrays) == (False, False)
    assert stressed.arrays["virial"][0, 0] == pytest.approx(-125)
    Path("all.xyz").write_text("")
    with pytest.raises(InputError, match=r"all\.xyz: it has no frames"):
        read("all.xyz")


def test_messages_about_an_xyz_file_name_its_keys_and_no_npy_file():
    head = '2\nLattice="5 0 0 0 5 0 0 0 5" Properties=species:S:1:pos:R:3:force:R:3 energy='
    atoms = "\nH 0 0 0 0.5 0 0\nO 1 0 0 -0.5 0 0\n"
    Path("a.xyz").write_text(f"{head}-3.5{atoms}")
    changes = {"training.training_data.systems": "a.xyz"}
    lines = []
    TrainingRun(write_input(changes)).initial_checkpoint(None, lines.append)
    assert "a.xyz has no virial (looked for the keys `virial` and `stress`)" in "".join(lines)
    with pytest.raises(InputError, match=r"a\.xyz: its fparam data is missing \(Tenon reads"):
        TrainingRun(write_input(changes | {"model.fitting_net.numb_fparam": 1}))
    Path("a.xyz").write_text(f"{head}nan{atoms}")
    with pytest.raises(InputError, match=r"a\.xyz: its energy data has a NaN"):
        TrainingRun(write_input(changes))


def with_value(name, index, value):
    array = A[name].copy()
    array[index] = value
    return array


OVERSIZED_NPY = b"\x93NUMPY\x01\x00\x46\x00" + (
    b"{'descr': '<f8', 'fortran_order': False, 'shape': (10000000000, 54)}".ljust(69) + b"\n"
)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("set.000/coord.npy", None, "set.000/coord.npy is missing"),
        ("set.000/box.npy", None, "set.000/box.npy is missing.*nopbc"),
        ("type.raw", None, "type.raw is missing"),
        (
            "set.000/force.npy",
            A["force"][:2],
            r"force.npy has the shape \(2, 54\), and needs \(3, 54\)",
        ),
        ("set.000/force.npy", A["force"].reshape(6, 27), "force.npy has the shape"),
        ("set.000/coord.npy", A["coord"].reshape(3, 3, 18), "coord.npy has the shape"),
        ("set.000/virial.npy", A["virial"][:, :6], "virial.npy has the shape"),
        ("set.000/energy.npy", with_value("energy", 1, np.nan), "energy.npy has a NaN.* frame 1"),
        ("set.000/box.npy", with_value("box", 2, 0), "box.npy has a cell of no volume.* frame 2"),
        ("set.000/coord.npy", with_value("coord", (1, slice(6)), 1), "coord.npy: in frame 1"),
        ("set.000/energy.npy", A["energy"].astype(object), "energy.npy cannot be read"),
        ("set.000/energy.npy", A["energy"].astype(str), "energy.npy holds str"),
        ("set.000/coord.npy", OVERSIZED_NPY, "coord.npy cannot be read"),
        ("set.000/coord.npy", b"", "coord.npy cannot be read"),
        ("set.000/coord.npy", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("type.raw", b"O H H", "type.raw needs a whole number"),
        ("type.raw", b"0 1 2 " * 6, "type.raw has the type 2"),
        ("type.raw", b"0 1 1 " * 5, "coord.npy has the shape .* 15 atoms"),
        (
            "type_map.raw",
            b"O Na",
            r"type_map.raw has Na, which is not in the model's type_map \(O, H",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_reported_with_its_system_and_file(file, content, message):
    path = Path("data/a", file)
    if content is None:
        path.unlink()
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        np.save(path, content)
    with pytest.raises(InputError, match=f"data/a.*{message}"):
        TrainingRun(write_input()).initial_checkpoint(None, print)


def test_systems_that_name_their_types_differently_need_a_type_map():
    write_system("data/d", [0, 0, 1], 1, names="H O")
    keys = {"model.type_map": None, "training.training_data.systems": ["data/a", "data/d"]}
    with pytest.raises(InputError, match=r"data/d: its types \(H, O\) differ"):
        TrainingRun(write_input(keys)).initial_checkpoint(None, print)
    state = TrainingRun(write_input({"model.type_map": None})).initial_checkpoint(None, print)
    assert state.model.type_map == ("O", "H")


def make_sampler(**keys):
    run = TrainingRun(write_input({"training.training_data": {"systems": "data", **keys}}))
    return run.make_samplers(("O", "H"), 1)[0]


# These are DeePMD-kit's values, except that no batch is larger than its system.
@pytest.mark.parametrize(
    ("keys", "sizes", "probabilities"),
    [
        ({}, [2, 2, 2], [0.2, 0.2, 0.6]),
        ({"batch_size": "auto:40"}, [3, 2, 2], [0.2, 0.2, 0.6]),
        ({"batch_size": "max:40"}, [2, 2, 1], [1 / 9, 1 / 9, 7 / 9]),
        ({"batch_size": "filter:20"}, [1, 2], [0.75, 0.25]),
        ({"batch_size": [1, 2, 3], "auto_prob": "prob_uniform"}, [1, 2, 3], [1 / 3] * 3),
        ({"sys_probs": [0.5, -1, -1]}, [2, 2, 2], [0.5, 0.125, 0.375]),
        ({"auto_prob": "prob_sys_size; 0:2:1; 2:3:3"}, [2, 2, 2], [0.125, 0.125, 0.75]),
    ],
)
def test_batch_sizes_and_probabilities(keys, sizes, probabilities):
    batches = make_sampler(**keys)
    assert batches.sizes == sizes
    assert batches.probabilities == pytest.approx(probabilities)


@pytest.mark.parametrize(
    "keys", [{"sys_probs": [1, 2, 3]}, {"batch_size": [1]}, {"auto_prob": "prob_sys_size;0:4:1"}]
)
def test_a_list_must_fit_the_systems(keys):
    with pytest.raises(InputError, match=f"training_data.{next(iter(keys))}"):
        make_sampler(**keys)


def test_the_ranks_share_each_epoch_and_numb_copy_repeats_frames():
    np.save("data/c/set.000/numb_copy", [2, 0, 1, 1, 1, 1, 2])
    ranks = [make_sampler(sys_probs=[0, 0, 1]) for _ in range(2)]
    draws = [
        batches.draw(step, rank, 2)[1] for step in range(4) for rank, batches in enumerate(ranks)
    ]
    first, second = np.reshape(draws, (2, 8)).tolist()
    assert sorted(first) == sorted(second) == [0, 0, 2, 3, 4, 5, 6, 6]
    assert first != second


def add_set_without(*names):
    shutil.copytree("data/a/set.000", "data/a/set.001")
    for name in names:
        Path(f"data/a/set.001/{name}.npy").unlink()


def test_a_label_of_only_some_sets_is_in_the_batches_of_those_sets():
    add_set_without("virial")
    (system,) = read("data/a")
    assert "virial" not in system.arrays
    np.testing.assert_equal(system.float64_arrays([2, 0])["virial"], A["virial"][[2, 0]])
    assert set(system.float64_arrays([2, 3])) == {"coord", "box", "energy", "force"}
    batches = system.group_by_labels(np.array([4, 0, 2, 5, 3, 1]), 3)
    assert batches.tolist() == [4, 5, 3, 0, 2, 1]


def test_a_default_fparam_stands_in_for_a_missing_file():
    add_set_without("fparam")
    (system,) = read("data/a", num_parameters=(2, 0), default_fparam=(0.25, 4))
    assert system.arrays["fparam"].tolist() == [*A["fparam"].tolist(), *[[0.25, 4]] * 3]


def test_a_damaged_numpy_header_is_an_input_error():
    path = Path("data/a/set.000/coord.npy")
    path.write_bytes(path.read_bytes().replace(b"}", b"(", 1))
    with pytest.raises(InputError, match=r"coord\.npy cannot be read"):
        read("data/a")
