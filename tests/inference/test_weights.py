"""A model owns its packed weights, and dynamic sizes need no JIT compilation."""

import gc

import numpy as np
import pytest
import torch

import tenon as tn
from tenon import _runtime, nn
from tenon.inference import Predictor
from tests.needs import needs_onednn

F = nn.functional


def backends(predictor, x):
    """The backend of a model's convolution, in the runtime's plan and in the profile."""
    session = _runtime.Session(predictor._model.sessions.model)
    with tn.profile() as profile:
        predictor.run({"x": x.numpy()})
    planned = [backend for op, backend, _ in session.steps([x]) if op == "conv"]
    return planned + [event.backend for event in profile.events if event.op == "conv2d"]


def test_the_budget_of_the_cache_does_not_apply_to_a_model():
    model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(8)))
    compiled = tn.compile(lambda x: model(x))
    x = tn.randn(8, 256)
    tn.empty_cache()
    with tn.no_grad(), tn.flags(cache_bytes=1 << 20):
        for _ in range(2):
            tn.testing.assert_close(compiled(x), model(x))
        assert _runtime.weight_cache_bytes() == 8 * 256 * 256 * 4
        model[3].weight.mul_(2)
        for _ in range(3):
            tn.testing.assert_close(compiled(x), model(x))
    del compiled
    gc.collect()
    assert _runtime.weight_cache_bytes() == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threads", [1, 7])
def test_a_loaded_model_keeps_one_copy_of_a_wide_weight(tmp_path, dtype, threads):
    random = np.random.default_rng(0)
    weight = (random.normal(size=(801, 1030)) / 30).astype(dtype)
    matrix = tn.tensor(weight)
    spec = tn.Spec((801, "rows"), matrix.dtype)
    tn.export(lambda x: (x.T @ matrix).relu(), tmp_path / "m.tenon", {"x": spec})
    tn.empty_cache()
    gc.collect()
    idle = _runtime.pooled_bytes_in_use()
    predictor = Predictor(tmp_path / "m.tenon", threads=threads)
    x = random.normal(size=(801, 23)).astype(dtype)
    (together,) = predictor.run({"x": x}).values()
    np.testing.assert_allclose(together, np.maximum(x.T.astype(float) @ weight, 0), atol=1e-5)
    for rows in range(6):
        (alone,) = predictor.run({"x": x[:, :rows].copy()}).values()
        np.testing.assert_array_equal(alone, together[:rows])
    assert _runtime.pooled_bytes_in_use() - idle < 1.25 * weight.nbytes


@pytest.mark.parametrize(
    ("weight_shape", "options"),
    [
        ((200, 130, 1, 1), {"stride": 2}),
        ((136, 133, 1), {}),
        ((150, 131, 3), {"padding": 1}),
        ((128, 128, 11), {"padding": 15, "dilation": 3}),
        ((130, 140, 8), {"stride": 2, "padding": 3}),
    ],
)
def test_a_loaded_model_keeps_one_copy_of_a_wide_filter(tmp_path, weight_shape, options):
    random, axes = np.random.default_rng(0), len(weight_shape) - 2
    weight = (random.normal(size=weight_shape) / 30).astype(np.float32)
    name, filters, image = f"conv{axes}d", tn.tensor(weight), (1, weight_shape[1], 3)[: axes + 1]
    spec = {"x": tn.Spec((*image, "width"))}
    tn.export(lambda x: getattr(F, name)(x, filters, **options).relu(), tmp_path / "m.tenon", spec)
    tn.empty_cache()
    predictor = Predictor(tmp_path / "m.tenon", threads=3)
    for width, special in [(1400, 0), (91, np.inf), (90, 0), (5, 0)]:
        x = random.normal(size=(*image, width)).astype(np.float32)
        x.flat[2] = special
        tensors = (torch.tensor(array).double() for array in (x, weight))
        expected = getattr(torch.nn.functional, name)(*tensors, **options).relu()
        (y,) = predictor.run({"x": x}).values()
        np.testing.assert_allclose(y, expected.numpy(), atol=1e-4)
        # Only a small layer on a short input keeps Winograd's transform of its weight.
        assert _runtime.weight_cache_bytes() == 0 or width < 100


def test_a_truncated_file_does_no_harm(tmp_path):
    model, x = nn.Sequential(nn.Conv1d(128, 256, 3), nn.Conv1d(256, 8, 3)), tn.randn(1, 128, 9)
    tn.export(model, tmp_path / "m.tenon", {"x": tn.Spec((1, 128, "width"))})
    predictor = Predictor(tmp_path / "m.tenon")
    (tmp_path / "m.tenon").write_bytes(b"")
    (y,) = predictor.run({"x": x.numpy()}).values()
    np.testing.assert_allclose(y, model(x).detach().numpy(), atol=1e-5)


def test_a_weight_with_another_use_stays_as_it_is(tmp_path):
    table = tn.randn(300, 256)
    ids = tn.arange(7)
    tn.export(lambda ids: F.linear(table[ids], table), tmp_path / "m.tenon", {"ids": ids})
    (actual,) = Predictor(tmp_path / "m.tenon").run({"ids": ids.numpy()}).values()
    np.testing.assert_allclose(actual, table.numpy()[:7] @ table.numpy().T, atol=1e-3)


@needs_onednn
def test_a_dynamic_width_selects_native_kernels_and_a_dynamic_batch_does_not(tmp_path):
    conv = nn.Conv2d(16, 16, 1)
    x = tn.randn(1, 16, 20, 20)
    for shape, expected in [(("n", 16, 20, 20), "onednn"), ((1, 16, 20, "w"), "native")]:
        tn.export(conv, tmp_path / "m.tenon", {"x": tn.Spec(shape)})
        predictor = Predictor(tmp_path / "m.tenon")
        assert backends(predictor, x) == [expected, expected]


@needs_onednn
def test_a_compiled_function_leaves_onednn_only_for_a_width_that_it_was_not_traced_with():
    compiled = tn.compile(lambda x: F.max_pool2d(x, 2))
    for batch, width, expected in [(2, 20, "onednn"), (3, 20, "onednn"), (2, 22, "native")] * 2:
        x = tn.randn(batch, 16, 20, width).to(memory_format=tn.channels_last)
        with tn.profile() as profile:
            tn.testing.assert_close(compiled(x), F.max_pool2d(x, 2))
        assert next(e.backend for e in profile.events if e.op == "max_pool2d") == expected
        sessions = compiled._cache[0].program.sessions(has_new_sizes=width != 20)
        assert _runtime.Session(sessions.model).steps([x])[0][1] == expected


@pytest.mark.parametrize("threads", [1, 7])
@pytest.mark.parametrize(
    ("op", "image", "weight", "options"),
    [
        ("conv1d", (2, 32, 700), (70, 32, 7), {"padding": 9, "dilation": 3}),
        ("conv_transpose1d", (2, 64, 90), (64, 40, 16), {"stride": 8, "padding": 4}),
        ("conv_transpose1d", (1, 8, 9), (8, 16, 2), {"stride": 3, "output_padding": 2}),
        ("conv_transpose2d", (2, 24, 31, 17), (24, 24, 2, 2), {"stride": 2}),
        ("conv_transpose2d", (1, 9, 12, 7), (9, 33, 4, 3), {"stride": (2, 1), "dilation": 2}),
        ("conv2d", (2, 37, 19, 30), (37, 1, 5, 5), {"padding": 2, "groups": 37}),
        ("conv2d", (1, 48, 19, 30), (48, 1, 5, 5), {"padding": 2, "stride": 2, "groups": 48}),
        ("conv2d", (1, 48, 14, 27), (48, 1, 7, 7), {"padding": 3, "groups": 48}),
        ("conv_transpose2d", (1, 20, 9, 13), (20, 1, 7, 7), {"padding": 1, "groups": 20}),
    ],
)
def test_native_convolutions_match_pytorch(op, image, weight, options, threads):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape).astype(np.float32) for shape in (image, weight)]
    expected = getattr(torch.nn.functional, op)(
        *(torch.tensor(array).double() for array in arrays), **options
    )
    # Recording gradients rules out Winograd's method, which has tests of its own.
    inputs = [tn.tensor(array, requires_grad=True) for array in arrays]
    with tn.flags(use_onednn=False, threads=threads):
        for _ in range(3):
            actual = getattr(F, op)(*inputs, **options).detach()
            np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-4)
