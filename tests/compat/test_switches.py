"""PyTorch's device and mode switches give the answers of a CPU build of PyTorch."""

import importlib
import operator
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import tenon as tn
from tenon.core.missing_names import lazy_attributes

TENSOR_TYPES = [name for name in tn.__all__ if name.endswith("Tensor") and name != "Tensor"]


@pytest.mark.parametrize("path", [p for p, source in lazy_attributes.items() if source[-1] == ":"])
def test_an_alias_is_one_module_as_an_import_and_as_an_attribute(path):
    assert operator.attrgetter(path.removeprefix("tenon."))(tn) is importlib.import_module(path)


def test_the_imports_of_a_script_work_in_a_new_process():
    code = (
        "import tenon.backends.cudnn as cudnn, tenon.nn.parallel, tenon.multiprocessing as mp\n"
        "import tenon.utils.data.distributed\n"
        "from tenon.cuda.amp import GradScaler, autocast\n"
        "from tenon.nn import DataParallel\n"
        "from tenon.jit.annotations import List\n"
        "from tenon.utils.data.dataloader import DataLoader, default_collate\n"
        "cudnn.benchmark = True\n"
        "print(tenon.backends.cudnn.benchmark, mp.Process.__module__,\n"
        "      tenon.utils.data.distributed.DistributedSampler.__name__)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert printed == ["True", "multiprocessing.context", "DistributedSampler"]
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tenon.backends.nothing")


@pytest.mark.skipif(tn.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize(
    "query",
    [
        "accelerator.is_available",
        "accelerator.device_count",
        "backends.mps.is_available",
        "compiler.is_compiling",
        "cuda.device_count",
        "cuda.empty_cache",
        "distributed.is_available",
        "distributed.is_initialized",
        "get_float32_matmul_precision",
        "is_autocast_enabled",
        "jit.is_scripting",
        "jit.is_tracing",
        "xpu.is_available",
    ],
)
def test_a_query_has_pytorchs_answer(query):
    assert operator.attrgetter(query)(tn)() == operator.attrgetter(query)(torch)()


@pytest.mark.skipif(tn.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_its_seed_does_nothing_and_its_use_is_an_error():
    tn.cuda.manual_seed_all(5)
    assert tn.initial_seed() == 0
    assert tn.accelerator.current_accelerator() is None
    for use in (tn.cuda.set_device, tn.cuda.FloatTensor, tn.set_default_device):
        with pytest.raises(tn.DeviceError):
            use(0)


def test_the_mkldnn_switch_steers_dispatch():
    def backends():
        with tn.profile() as profile:
            tn.nn.functional.conv2d(tn.ones(2, 32, 9, 9), tn.ones(32, 32, 3, 3))
        return {event.backend for event in profile.events}

    with tn.flags(use_onednn=True), tn.backends.mkldnn.flags(enabled=False):
        assert not tn.backends.mkldnn.enabled
        assert backends() == {"native"}
    before = tn.backends.mkldnn.enabled
    try:
        tn.backends.mkldnn.enabled = False
        assert backends() == {"native"}
    finally:
        tn.set_flags(use_onednn=before)


def test_a_model_with_torchscript_marks_compiles_once_and_exports(tmp_path):
    @tn.fx.wrap
    @tn.jit.script
    def double(x):
        return x * 2

    class Model(tn.nn.Module):
        offset: tn.jit.Final[int] = 1

        @tn.jit.ignore(drop=True)
        def shift(self, x):
            return x + self.offset + 10 * tn.compiler.is_compiling()

        @tn.jit.ignore
        def forward(self, x):
            tn._assert(x.shape[-1] == 2, "two columns")
            if tn.jit.is_scripting() or tn.backends.cudnn.is_available():
                return x
            return double(self.shift(x)) + 100 * tn.compiler.is_exporting()

    compiled = tn.compile(Model())
    assert compiled(tn.zeros(2)).tolist() == [22, 22]
    graph = compiled.graph
    compiled(tn.ones(2))
    assert compiled.graph is graph
    assert Model()(tn.zeros(2)).tolist() == [2, 2]
    tn.export(Model(), tmp_path / "m.tenon", {"x": tn.zeros(2)})
    outputs = tn.inference.Predictor(tmp_path / "m.tenon").run({"x": np.zeros(2, np.float32)})
    assert outputs["output_0"].tolist() == [122, 122]
    with pytest.raises(AssertionError, match="two columns"):
        Model()(tn.zeros(3))


@pytest.mark.parametrize("name", TENSOR_TYPES)
@pytest.mark.parametrize("args", [(), (3,), (2, 3), ([[1, 0], [0, 1]],), (range(2),)], ids=str)
def test_a_tensor_type_builds_what_pytorchs_does(name, args):
    x, expected = getattr(tn, name)(*args), getattr(torch, name)(*args)
    assert (x.shape, x.dtype.name) == (expected.shape, str(expected.dtype).removeprefix("torch."))
    assert [other for other in TENSOR_TYPES if isinstance(x, getattr(tn, other))] == [name]
    if args and not isinstance(args[0], int):
        assert x.tolist() == expected.tolist()


def test_a_tensor_type_keeps_large_integers_and_gradients():
    assert tn.LongTensor([2**60 + 1]).item() == 2**60 + 1
    assert pickle.loads(pickle.dumps(tn.LongTensor)) is tn.LongTensor
    x = tn.ones(2, requires_grad=True)
    assert tn.grad(tn.FloatTensor(x * 3).sum(), x)[0].tolist() == [3, 3]


def legacy_constructions(library):
    x = library.tensor([[1.5, 2.5]], dtype=library.float64)
    return [
        x.type(library.LongTensor),
        x.type("torch.IntTensor"),
        x.type(library.Tensor),
        x.new([3, 4]),
        x.new(2, 3).zero_(),
        x.new(x.size()).fill_(2),
        x.new(),
        x.new_tensor([1], device="cpu", requires_grad=True),
        x.clone().random_(3, 4),
        x.clone().random_(1),
        library.ones(2, layout=x.layout, pin_memory=False),
        library.normal(2.0, 0.0, (2,), dtype=library.float64, device="cpu"),
    ]


def test_legacy_constructors_and_keywords_give_pytorchs_tensors():
    for x, y in zip(legacy_constructions(tn), legacy_constructions(torch), strict=True):
        assert (x.type(), x.tolist(), x.requires_grad) == (y.type(), y.tolist(), y.requires_grad)
    assert set(tn.zeros(5000, dtype=tn.int8).random_().tolist()) == set(range(128))
    images = tn.randn_like(tn.ones(2, 3, 4, 5), memory_format=tn.channels_last)
    assert images.is_contiguous(tn.channels_last)
    for option in ({"layout": "sparse"}, {"pin_memory": True}):
        with pytest.raises(tn.TenonError, match=f"zeros: .*{next(iter(option))}"):
            tn.zeros(2, **option)


def test_nn_modules_has_the_layers_and_their_private_bases():
    modules = tn.nn.modules
    assert modules.conv.Conv2d is modules.Conv2d is tn.nn.Conv2d
    assert issubclass(tn.nn.BatchNorm1d, modules.batchnorm._BatchNorm)
    assert (modules.utils._pair(3), modules.utils._pair([1, 2])) == ((3, 3), (1, 2))


def test_variable_makes_a_leaf_on_the_same_memory():
    x = tn.ones(2, requires_grad=True) * 2
    leaf = tn.autograd.Variable(x, requires_grad=True)
    assert (leaf.is_leaf, leaf.requires_grad, leaf.data_ptr()) == (True, True, x.data_ptr())
    assert isinstance(x, tn.autograd.Variable)


def test_fork_rng_restores_the_generator():
    with tn.random.fork_rng():
        first = tn.rand(3)
    assert tn.rand(3).equal(first)


def test_data_parallel_runs_the_module_and_prefixes_its_keys():
    layer, x = tn.nn.Linear(2, 3), tn.randn(4, 2)
    wrapped = tn.nn.DataParallel(layer, device_ids=[0])
    assert list(wrapped.state_dict()) == list(
        torch.nn.DataParallel(torch.nn.Linear(2, 3)).state_dict()
    )
    assert wrapped(x).equal(layer(x))
    assert tn.nn.parallel.data_parallel(layer, x, range(1)).equal(layer(x))


def write_or_fail(index, folder, x, fails):
    if fails and index == 1:
        raise SystemExit(3)
    (folder / str(index)).write_text(str((x + index).item()))


def test_spawn_runs_each_process_and_reports_a_failure(tmp_path):
    args = tmp_path, tn.tensor(5)
    tn.multiprocessing.spawn(write_or_fail, (*args, False), nprocs=2, start_method="fork")
    assert [(tmp_path / name).read_text() for name in "01"] == ["5", "6"]
    with pytest.raises(tn.TenonError, match="process 1 ended with exit code 3"):
        tn.multiprocessing.spawn(write_or_fail, (*args, True), nprocs=2, start_method="fork")
