"""The plug-in's kernels against their decompositions, brute force and finite differences."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import tenon as tn
from tenon.md import geometry
from tenon.md.blocks import TypedBlock
from tenon.md.config import ACTIVATIONS, padded_width
from tenon.md.network import PotentialNetwork
from tenon.md.ops import SERIES_OPS, plugin
from tests.md.reference import images, random_config, random_tables, replace_descriptor

SEL = (5, 0, 37)


def random_neighbours(dtype, rows=7):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(rows, sum(SEL), 3)) * 1.5
    counts = rng.integers(0, 39, (rows, 3))
    counts[:3] = [[0, 0, 0], SEL, [9, 9, 99]]
    return tn.tensor(vectors, dtype), tn.tensor(counts, tn.int32)


def environment(dtype, **options):
    mean, deviation = tn.randn(3, 4).to(dtype), tn.rand(3, 4).to(dtype) + 0.5
    options |= {"cutoff": 4.0, "smooth_start": 1.0, "sel": SEL, "excluded": [1, 0, 0]}
    vectors, counts = random_neighbours(dtype)
    return lambda x: plugin.prod_env_mat(x, counts, mean, deviation, **options), vectors


def native_ops(profile):
    return {event.op for event in profile.events if event.backend == "native"}


@pytest.mark.parametrize("dtype", [tn.float32, tn.float64])
@pytest.mark.parametrize("options", [{}, {"protection": 0.3}])
def test_the_environment_and_its_derivatives_match_their_references(dtype, options):
    function, vectors = environment(dtype, **options)
    with tn.verify(), tn.profile() as profile:
        env = function(vectors.requires_grad_())
        (gradient,) = tn.grad(env.square().sum(), [vectors], create_graph=True)
        gradient.square().sum().backward()
    assert native_ops(profile) >= {"prod_env_mat", "prod_env_mat_gradient", "prod_env_mat_second"}


def test_the_ops_have_the_gradients_of_finite_differences():
    function, vectors = environment(tn.float64)
    index = tn.randint(-1, 4, (2, 4, 3)).int()
    a, b = (tn.randn(2, 4, 3, 3).double().requires_grad_() for _ in range(2))
    assert tn.autograd.gradcheck(function, [vectors.requires_grad_()])
    assert tn.autograd.gradgradcheck(function, [vectors])
    assert tn.autograd.gradcheck(lambda x: plugin.prod_force(x, index), [a])
    assert tn.autograd.gradgradcheck(lambda x: plugin.prod_force(x, index) ** 2, [a])
    assert tn.autograd.gradcheck(lambda x, y: plugin.prod_virial(x, index, y), [a, b])


@pytest.mark.parametrize("dtype", [tn.float32, tn.float64])
@pytest.mark.parametrize("threads", [1, 2, 7])
def test_force_and_virial_match_their_references(dtype, threads):
    index = tn.randint(-1, 70, (3, 70, 5)).int()
    a, b = (tn.randn(3, 70, 5, 3).to(dtype).requires_grad_() for _ in range(2))
    with tn.flags(threads=threads), tn.verify(), tn.profile() as profile:
        force, virial = plugin.prod_force(a, index), plugin.prod_virial(a, index, b)
        (force.square().sum() + virial.square().sum()).backward()
    assert native_ops(profile) >= {"prod_force_gradient", "prod_virial_gradient"}
    with pytest.raises(tn.TenonError, match="neighbour 70 is not an atom"):
        plugin.prod_force(a, tn.full_like(index, 70))


NETS = [(3, 6, 12), (1, 2, 2, 5), (17, 34, 34), (25, 50, 100), (9,)]


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(
    ("neuron", "activation", "threads"),
    [
        *zip(NETS, itertools.repeat("tanh"), [1, 2, 7, 2, 3]),
        *((NETS[0], a, 2) for a in ACTIVATIONS),
    ],
)
def test_the_fused_embedding_matches_its_reference_in_training(
    precision, neuron, activation, threads
):
    options = {"neuron": neuron, "activation": activation, "precision": precision}
    network = PotentialNetwork(random_config(0, sel=SEL, resnet_dt=True, **options))
    with tn.flags(threads=threads), tn.verify(), tn.profile() as profile:
        energies, gradients = network.pair_gradients(
            TypedBlock(1, *random_neighbours(tn.float64)), None
        )
        (energies.sum() + gradients.square().sum()).backward()
    assert native_ops(profile) >= {
        "embed",
        "embed_gradient",
        "embed_weight_gradient",
        "embed_second",
    }


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(("neuron", "threads"), [(NETS[0], 1), ((2, 34), 2), (NETS[4], 7)])
def test_tables_match_their_reference_within_and_beyond_their_range(precision, neuron, threads):
    config = random_config(0, sel=SEL, neuron=neuron, precision=precision)
    config = replace_descriptor(config, embeddings=(), tables=random_tables(config))
    vectors, counts = random_neighbours(tn.float64)
    vectors[3:, ::3] *= 0.1
    with tn.flags(threads=threads), tn.no_grad(), tn.verify(), tn.profile() as profile:
        PotentialNetwork(config).pair_gradients(TypedBlock(0, vectors, counts), None)
    assert native_ops(profile) >= {"embed_table", "embed_table_gradient"}


@pytest.mark.parametrize("dtype", [tn.float32, tn.float64])
@pytest.mark.parametrize(("neuron", "threads"), [(NETS[0], 1), (NETS[3], 2), (NETS[4], 7)])
def test_series_match_their_reference_within_and_beyond_their_range(dtype, neuron, threads):
    rng, sel, width = np.random.default_rng(0), (5, 0, 9, 2), neuron[-1]
    env, direction = tn.tensor(rng.uniform(-1.1, 1.1, (2, 30, sum(sel), 4)), dtype)
    env[0, :3, 0] = tn.tensor([-1.0, 0.25, 1.0])
    counts = tn.tensor(rng.integers(0, 10, (30, len(sel))), tn.int32)
    counts[0] = 9
    # The last type has no piece.
    pieces = [[0, -1, 0.25], [0, 0.25, 0.5], [0, 0.5, 1], [1, 0, 1], [2, -0.99, 0.99]]
    coefficients = tn.tensor(rng.normal(size=(5, 16, padded_width(width, dtype.name))), dtype)
    inputs = env, counts, coefficients, tn.tensor(pieces, tn.float64)
    attributes = {"sel": sel, "width": width}
    with tn.flags(threads=threads), tn.verify(), tn.profile() as profile:
        result, transpose = SERIES_OPS.forward(*inputs, **attributes)
        SERIES_OPS.gradient(*inputs, result, transpose, **attributes)
        SERIES_OPS.weight_gradient(*inputs, result, **attributes)
        SERIES_OPS.second(*inputs, result, direction, **attributes)
    suffixes = ("", "_gradient", "_weight_gradient", "_second")
    assert native_ops(profile) >= {f"embed_series{suffix}" for suffix in suffixes}


@pytest.mark.parametrize("dtype", [tn.float32, tn.float64])
@pytest.mark.parametrize(("width", "axis", "count"), [(1, 1, 0), (5, 5, 2), (37, 16, 0)])
def test_the_symmetric_descriptor_matches_its_reference(dtype, width, axis, count):
    mean, tail = tn.randn(19, 4, width).to(dtype).requires_grad_(), tn.randn(19, count).to(dtype)
    with tn.flags(threads=2), tn.verify(), tn.profile() as profile:
        result = plugin.symmetric_descriptor(mean, tail, width=width, axis_neuron=axis)
        result.backward(tn.randn_like(result))
    assert native_ops(profile) >= {"symmetric_descriptor", "symmetric_descriptor_gradient"}
    for bad_width, bad_axis in ((width + 1, axis), (width, 0), (width, width + 1)):
        with pytest.raises(tn.TenonError, match="symmetric_descriptor"):
            plugin.symmetric_descriptor(mean, tail, width=bad_width, axis_neuron=bad_axis)


def test_verify_catches_a_faulty_kernel(monkeypatch):
    original = plugin.embed.decomposition
    wrong = lambda *args, **kwargs: tuple(x * 1.001 for x in original(*args, **kwargs))  # noqa: E731
    monkeypatch.setattr(plugin.embed, "decomposition", wrong)
    with pytest.raises(tn.MismatchError, match="embed"), tn.verify():
        PotentialNetwork(random_config(0, sel=SEL)).pair_gradients(
            TypedBlock(0, *random_neighbours(tn.float64)), None
        )


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_the_narrower_instruction_sets_agree(isa):
    environment = os.environ | {"TENON_ISA": isa}
    probe = "import tenon as tn; tn.flags(use_onednn=False).__enter__(); print(tn.ones(1) + 1)"
    if subprocess.run(
        [sys.executable, "-c", probe], env=environment, capture_output=True
    ).returncode:
        pytest.skip(f"this build lacks {isa}")
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "neuron2-"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


BOXES = {
    "not periodic": None,
    "cubic": np.eye(3) * 13,
    "left-handed": np.diag([9.0, -8.1, 4.0]),
    "triclinic": [[9, 0, 0], [14, 8, 0], [-7, 11, 10]],
    "smaller than the cutoff": [[2.5, 0, 0], [1, 3, 0], [0.3, -1, 11]],
    "mostly vacuum": np.eye(3) * 1e6,
}


@pytest.mark.parametrize("name", BOXES)
@pytest.mark.parametrize("sel", [(300, 300), (4, 7)])
def test_neighbours_are_the_nearest_of_all_images(name, sel):
    rng, box = np.random.default_rng(1), BOXES[name]
    coord, types = rng.uniform(-6, 6, (70, 3)), rng.integers(-1, 2, 70)
    cell = None if box is None else np.reshape(box, (1, 9))
    found = geometry.find_neighbours(coord[None], cell, types, 4.0, sel)
    vectors, atoms, counts = (x.numpy()[0] for x in found)
    all_images, wrapped = images(coord, box, 4.0)
    for atom, atom_type in itertools.product(range(70), range(2)):
        offsets = (all_images - wrapped[atom]).reshape(-1, 3)
        owners, r = np.arange(len(offsets)) % 70, np.linalg.norm(offsets, axis=1)
        near = np.flatnonzero((r > 0) & (r < 4) & (types[owners] == atom_type) & (types[atom] >= 0))
        assert counts[atom, atom_type] == len(near)
        near = near[np.argsort(r[near])][: sel[atom_type]]
        section = slice(atom_type * sel[0], atom_type * sel[0] + sel[atom_type])
        kept, index = vectors[atom, section][: len(near)], atoms[atom, section]
        np.testing.assert_allclose(np.sort(np.linalg.norm(kept, axis=1)), r[near], atol=1e-9)
        for vector, other in zip(kept, index, strict=False):
            assert np.abs(offsets[owners == other] - vector).sum(1).min() < 1e-8
        assert (index[len(near) :] == -1).all()


def test_shape_rules_refuse_inputs_that_the_kernels_cannot_handle():
    env, counts = tn.zeros(2, 4, 4), tn.ones(2, 1).int()
    options = {"sel": [4], "widths": [2], "skips": [1], "activation": "tanh", "kept_width": 16}
    assert plugin.embed(env, counts, tn.zeros(1, 6), **options)[0].shape == (2, 4, 2)
    for change in (
        {"sel": [5]},
        {"sel": [-1, 5]},
        {"widths": [3]},
        {"skips": []},
        {"kept_width": 8},
        {"activation": "swish"},
        {"widths": [], "skips": []},
    ):
        with pytest.raises(tn.TenonError, match="embed"):
            plugin.embed(env, counts, tn.zeros(1, 6), **options | change)

    table, bounds = tn.ones(1, 3, 6, 16), tn.full((1, 6), np.nan).double()
    assert plugin.embed_table(env, counts, table, bounds, sel=[4], width=2).shape == (2, 4, 2)
    for bad_table, width in ((table, 0), (table, 17), (table[:, :0], 2), (table[:, :, :5], 2)):
        with pytest.raises(tn.TenonError, match="embed_table"):
            plugin.embed_table(env, counts, bad_table, bounds, sel=[4], width=width)

    series, pieces = tn.ones(3, 16, 16), tn.full((3, 3), np.nan).double()
    assert plugin.embed_series(env, counts, series, pieces, sel=[4], width=2).shape == (2, 4, 2)
    for bad_series, width in ((series, 0), (series, 17), (series[:2], 2), (series[:, :8], 2)):
        with pytest.raises(tn.TenonError, match="embed_series"):
            plugin.embed_series(env, counts, bad_series, pieces, sel=[4], width=width)
