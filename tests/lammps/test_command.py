import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import pytest

from tenon import TenonError
from tenon.cli import main
from tenon.core.cache import cached_folder
from tenon.md import Potential
from tenon.md.lammps import build, convert
from tenon.md.lammps.launch import prepare, thread_settings
from tenon.md.training.checkpoint import TrainingCheckpoint
from tests.capi.building import find_program, run
from tests.lammps.running import (
    BOX,
    COORD,
    ENERGY,
    SYSTEM,
    TENON,
    TYPES,
    energies,
    lammps,
    model,
    start,
)
from tests.md.reference import atom_energies
from tests.md.test_kept import EQUAL_INTERVALS

HEADERS = Path(str(files("lammps"))) / "include" / "lammps"
MPI_HEADERS = f"-I{Path(sys.prefix, 'include')}"
VERSION = "22 Jul 2025 - Update 4"


def energy(config):
    return atom_energies(config, COORD, BOX, TYPES).sum()


def test_ranks_that_start_at_once_compile_once(first_start):
    assert first_start.count("compiling the pair style") == 1
    assert first_start.count("started") == 1


def test_a_model_is_converted_once_for_each_content(tmp_path):
    name = "-l'eau $(1).DP"
    (tmp_path / "style").write_text(f'pair_style deepmd "{name}"\r\npair_coeff * *\r\n')
    entries = Path(os.environ["XDG_CACHE_HOME"], "tenon")
    counts = [len(list(entries.glob("model-*")))]
    for seed in (101, 101, 102):
        if len(counts) != 2:
            config = model(tmp_path / name, seed)
        script = f"{SYSTEM}; include style; {ENERGY}"
        output = lammps(tmp_path, script=script, ranks=1 if seed == 101 else 2)
        assert energies(output) == pytest.approx([energy(config)], abs=1e-11)
        counts.append(len(list(entries.glob("model-*"))))
    assert [count - counts[0] for count in counts] == [0, 1, 1, 2]


def test_a_training_checkpoint_is_converted_like_a_model(tmp_path):
    config = model(tmp_path / "model")
    TrainingCheckpoint({}, None, seed=0, steps=1, step=0, model=config).save(tmp_path / "ckpt")
    output = lammps(tmp_path, script=f"{SYSTEM}; pair_style tenon ckpt; pair_coeff * *; {ENERGY}")
    assert energies(output) == pytest.approx([energy(config)], abs=1e-11)


def test_a_stored_file_with_tables_of_equal_intervals_runs(tmp_path):
    script = f'{SYSTEM}; pair_style tenon "{EQUAL_INTERVALS}"; pair_coeff * *; {ENERGY}'
    output = lammps(tmp_path, script=script)
    assert "float64, tabulated" in output
    expected = energy(Potential.load(EQUAL_INTERVALS).config)
    assert energies(output) == pytest.approx([expected], abs=1e-8)


def test_keywords_choose_precision_and_tables_which_fall_back_to_the_net(tmp_path):
    config = model(tmp_path / "model")
    close = np.array([[9, 1, 1], [9, 1, 1.1]])
    script = f"""{SYSTEM}; pair_style tenon model precision float64; pair_coeff * *; {ENERGY}
        create_atoms 1 single 9 1 1; create_atoms 2 single 9 1 1.1; {ENERGY}"""
    output = lammps(tmp_path, "--precision", "float32", "--tabulate", script=script, program=TENON)
    assert "model: float64, tabulated" in output
    crowded = atom_energies(config, np.r_[COORD, close], BOX, [*TYPES, 0, 1]).sum()
    assert energies(output) == pytest.approx([energy(config), crowded], abs=1e-10)
    output = lammps(tmp_path, "--exact", script=script, program=TENON)
    assert "model: float64, cutoff" in output
    assert energies(output) == pytest.approx([energy(config), crowded], abs=1e-10)


def test_a_model_is_found_where_lammps_keeps_potentials(tmp_path):
    (tmp_path / "potentials").mkdir()
    config = model(tmp_path / "potentials" / "model")
    script = f"{SYSTEM}; pair_style tenon model; pair_coeff * *; {ENERGY}"
    output = lammps(tmp_path, script=script, LAMMPS_POTENTIALS=tmp_path / "potentials")
    assert energies(output) == pytest.approx([energy(config)], abs=1e-11)


def test_another_plugins_deepmd_style_is_left_alone(tmp_path):
    (tmp_path / "other.c").write_text("""
        int puts(const char*);
        static void* create(void* lmp) { puts("the other style"); return 0; }
        void lammpsplugin_init(void* lmp, void* handle, void (*add)(void*, void*)) {
          void* style[] = {"", "pair", "deepmd", "", "", create, handle};
          add(style, lmp);
        }""")
    run("cc", "-shared", "-fPIC", tmp_path / "other.c", "-o", tmp_path / "otherplugin.so")
    model(tmp_path / "model")
    script = f"{SYSTEM}; pair_style tenon model; pair_style deepmd model"
    output = lammps(tmp_path, script=script, LAMMPS_PLUGIN_PATH=tmp_path)
    assert (output.count("Tenon potential"), output.count("the other style")) == (1, 1)


def test_the_command_execs_lammps_and_forwards_its_flags(tmp_path):
    flags = ["-v", "a", "-1", "-l", "own.log", "-nonbuf", "-var", "b", "x y"]
    with Popen([*TENON, *flags], cwd=tmp_path, stdin=PIPE, stdout=PIPE) as process:
        assert process.stdout.readline().startswith(b"LAMMPS")
        assert Path(f"/proc/{process.pid}/exe").samefile(HEADERS.parents[1] / "lmp")
        assert "libpython" not in Path(f"/proc/{process.pid}/maps").read_text()
        process.communicate(b'print "${a} ${b}"\n')
    assert "-1 x y" in (tmp_path / "own.log").read_text()


def test_another_mpis_launcher_is_refused(tmp_path):
    status, output = start(tmp_path, program=TENON, OMPI_COMM_WORLD_SIZE=2)
    assert status == 1
    assert f"Use {find_program('mpirun')}" in output


def test_srun_is_refused_unless_it_connects_the_ranks():
    for variables in ({}, {"PMIX_RANK": "1"}):
        with pytest.raises(TenonError, match=r"started 4 ranks without .*srun --mpi=pmi2"):
            prepare({"SLURM_STEP_NUM_TASKS": "4", **variables}, [])
    # The last is `mpirun -n 1`, whose daemons srun has started.
    for variables in ({"PMI_FD": "9"}, {"SLURM_STEP_NUM_TASKS": "1"}, {"PMI_SIZE": "1"}):
        assert prepare({"SLURM_STEP_NUM_TASKS": "4", **variables}, [])[0].name == "lmp"


@pytest.mark.parametrize(
    ("line", "is_missing"),
    [("fix bias all plumed plumedfile plumed.dat", True), ("fix plumed all nve oops", False)],
)
def test_a_missing_package_points_to_the_manual(tmp_path, line, is_missing):
    status, output = start(tmp_path, script=f"clear; {SYSTEM}; {line}; run oops")
    assert (status, output.count("docs/lammps.md")) == (1, is_missing)
    assert ("lacks the package PLUMED" in output) == is_missing


@pytest.mark.parametrize(
    ("variables", "cores", "share", "expected"),
    [
        ({}, 8, 1, {"TENON_THREADS": "8"}),
        ({"MPI_LOCALNRANKS": "3"}, 8, 1, {"TENON_THREADS": "2"}),
        ({"MPI_LOCALNRANKS": "4"}, 2, 1, {"TENON_THREADS": "1"}),
        ({"MPI_LOCALNRANKS": "2"}, 4, 0.5, {"TENON_THREADS": "4"}),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x16),3"}, 8, 1, {"TENON_THREADS": "2"}),
        ({"MPI_LOCALNRANKS": "2", "OMP_NUM_THREADS": "4"}, 8, 1, {}),
        ({"MPI_LOCALNRANKS": "2", "TENON_THREADS": "8"}, 8, 1, {"OMP_WAIT_POLICY": "passive"}),
    ],
)
def test_ranks_share_the_cores(variables, cores, share, expected):
    assert thread_settings(variables, cores, share) == expected


def test_the_cache_discards_a_failed_build_and_builds_an_entry_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(ZeroDivisionError):
        cached_folder("thing", 1, lambda folder: (folder / "half").touch() or 1 / 0)
    builds = []
    with ThreadPoolExecutor(8) as pool:
        (entry,) = set(pool.map(lambda _: cached_folder("thing", 1, builds.append), range(8)))
    assert (len(builds), list(entry.iterdir())) == (1, [])


def test_a_cache_that_cannot_be_written_moves_to_a_private_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    folder = cached_folder("thing", 1, id).parent
    assert (folder.parent, folder.stat().st_mode & 0o777) == (tmp_path, 0o700)
    folder.chmod(0o777)
    with pytest.raises(TenonError, match="not private to this user"):
        cached_folder("thing", 1, id)


def test_a_plugin_built_for_a_source_tree_runs_without_the_launcher(tmp_path, monkeypatch):
    source = tmp_path / "their lammps" / "src"
    source.mkdir(parents=True)
    for header in HEADERS.iterdir():
        (source / header.name).symlink_to(header)
    date, update = VERSION.split(" - ")
    version = f'#define LAMMPS_VERSION "{date}"\n#define LAMMPS_UPDATE "{update}"\n'
    (source / "version.h").write_text(version)
    monkeypatch.setenv("CXX", "c++")
    monkeypatch.setenv("CXXFLAGS", shlex.join(["-O0", "-Wall", "-Wextra", "-Werror", MPI_HEADERS]))
    output = tmp_path / "built"
    assert main(["lammps", "--build-plugin", str(source.parent), "--output", str(output)]) == 0

    config = model(tmp_path / "model")
    model(tmp_path / "model.dp")
    without_launcher = {"program": [find_program("lmp")], "LAMMPS_PLUGIN_PATH": output}
    script = f"{SYSTEM}; pair_style deepmd model; pair_coeff * *; {ENERGY}; pair_style tenon "
    for words, remedy in {"model.dp": "model.dp", "model exact": "--exact model"}.items():
        status, text = start(tmp_path, script=script + words, **without_launcher)
        assert energies(text) == pytest.approx([energy(config)], abs=1e-11)
        assert status == 1
        assert f"Run `tenon convert {remedy} converted.tenon`" in text


def build_loader(folder, version, flag):
    flags = [flag, f'-DTENON_LAMMPS_VERSION="{version}"', f"-I{HEADERS}", MPI_HEADERS, "-fPIC"]
    run("c++", "-shared", *flags, build.SOURCES / "loader.cpp", "-o", folder / build.PLUGIN)
    return folder / build.PLUGIN


@pytest.mark.parametrize(
    ("version", "flag", "built_for"),
    [
        ("22 Jul 2025 - Update 2", "-DLAMMPS_SMALLBIG", "Update 2 with an MPI of MPICH's family"),
        (VERSION, "-DOPEN_MPI", "Update 4 with Open MPI"),
        (VERSION, "-DLAMMPS_BIGBIG", "64-bit atom IDs, and this is"),
    ],
)
def test_a_plugin_for_another_lammps_refuses_to_load(tmp_path, version, flag, built_for):
    build_loader(tmp_path, version, flag)
    without_launcher = {"program": [find_program("lmp")], "LAMMPS_PLUGIN_PATH": tmp_path}
    status, output = start(tmp_path, script="pair_style tenon model", **without_launcher)
    assert status == 1
    assert built_for in output
    assert f"and this is LAMMPS {VERSION} with an MPI of MPICH's family" in output


def test_an_older_lammps_on_open_mpi_is_recognised(tmp_path):
    # This host gives its version only as a number and in the banner of its help.
    (tmp_path / "host.c").write_text("""
        #include <stdio.h>
        void lammpsplugin_init(void*, void*, void*);
        int lammps_version(void* lmp) { return 20230802; }
        int MPI_Get_library_version(char* to, int* n) { return !(*n = sprintf(to, "Open MPI")); }
        int main(void) {
          puts("Large-scale Atomic/Molecular Massively Parallel Simulator - 2 Aug 2023 - Update 3");
          lammpsplugin_init(0, 0, 0);
        }""")
    loader = build_loader(tmp_path, VERSION, "-DLAMMPS_SMALLBIG")
    run("cc", "-rdynamic", tmp_path / "host.c", loader, "-o", tmp_path / "host")
    _, output = start(tmp_path, program=[tmp_path / "host"])
    assert "and this is LAMMPS 2 Aug 2023 - Update 3 with Open MPI" in output


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--build-plugin", "has no src/version.h"), ("--build-into", "expected a CMake build folder")],
)
def test_a_build_in_the_wrong_folder_is_refused(tmp_path, capsys, flag, message):
    assert main(["lammps", flag, str(tmp_path)]) == 1
    assert message in capsys.readouterr().err


def test_a_missing_compiler_is_named(tmp_path):
    status, output = start(tmp_path, program=TENON, XDG_CACHE_HOME=tmp_path, CXX="absent++")
    assert status == 1
    assert "absent++ was not found" in output


def test_a_warning_from_the_conversion_is_printed_on_every_run(tmp_path, monkeypatch, capfd):
    model(tmp_path / "rough", activation="relu")
    monkeypatch.setattr(sys, "argv", ["convert", "--tabulate", str(tmp_path / "rough")])
    for _ in range(2):
        assert convert.main() == 0
        assert capfd.readouterr().err.count("rough: the relu embedding nets") == 1
