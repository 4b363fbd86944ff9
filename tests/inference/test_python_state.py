"""A compiled function gives eager's results, whatever Python state it reads or changes."""

import array
import collections
import contextvars
import copy
import cProfile
import dataclasses
import datetime
import functools
import gc
import io
import itertools
import logging
import operator
import os
import pstats
import random
import sys
import threading
import time
import types
import weakref

import numpy as np
import pytest

import tenon as tn
from tenon import nn

SCALE = 1


@dataclasses.dataclass
class Config:
    scale: float = 1


class Slots:
    __slots__ = ("scale",)

    def __init__(self):
        self.scale = 1


class WithProperty:
    def __init__(self):
        self.inner = Config()

    @property
    def scale(self):
        return self.inner.scale

    @scale.setter
    def scale(self, value):
        self.inner.scale = value


class AttributeDict(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


class Delegate:
    def __init__(self):
        vars(self)["table"] = {"scale": 1}

    def __getattr__(self, name):
        return self.table[name]

    def __setattr__(self, name, value):
        self.table[name] = value


def compile_counted(function):
    """The compiled function, and a list that grows by one whenever its Python runs."""
    runs = []
    return tn.compile(lambda *args: runs.append(None) or function(*args)), runs


def assert_follows(read, write):
    """`read()` must give each number that `write` stores, at the cost of one trace for each."""
    compiled, runs = compile_counted(lambda x: x * read())
    for number in (2, 3, 5):
        write(number)
        assert [compiled(tn.ones(())).item() for _ in range(2)] == [number] * 2
    assert len(runs) == 3


def identity(value):
    return value


OWNERS = [
    Config,
    Slots,
    WithProperty,
    AttributeDict,
    Delegate,
    types.SimpleNamespace,
    threading.local,
    nn.Module,
    lambda: types.ModuleType("settings"),
    lambda: type("Settings", (), {}),
    lambda: tn.ones(1),
    lambda: lambda: None,
]
ATTRIBUTE_READERS = [
    lambda owner: owner.scale,
    lambda owner: identity(owner).scale,
    lambda owner: getattr(owner, "scale", None),
    lambda owner: getattr(owner, "".join(["sc", "ale"])),
    lambda owner: sum(each.scale for each in [owner]),
    lambda owner: (None if owner is None else owner).scale,
    operator.attrgetter("scale"),
]


@pytest.mark.parametrize("read", ATTRIBUTE_READERS)
@pytest.mark.parametrize("make_owner", OWNERS)
def test_an_attribute_is_followed(make_owner, read):
    owner = make_owner()
    assert_follows(lambda: read(owner), lambda number: setattr(owner, "scale", number))


def test_a_renamed_submodule_is_followed():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleDict({"a": nn.ReLU()})

        def forward(self, x):
            return x * (2 if "a" in self.layers else 3)

    model = Model()
    compiled = tn.compile(model)
    assert compiled(tn.ones(())).item() == 2
    model.layers["b"] = model.layers.pop("a")
    assert compiled(tn.ones(())).item() == 3


@pytest.mark.parametrize(
    ("container", "key"),
    [
        ({}, "scale"),
        ([0, 0], 1),
        (collections.OrderedDict(), "scale"),
        (collections.defaultdict(int), "scale"),
        (collections.UserDict(), "scale"),
        (collections.ChainMap({}), "scale"),
        (collections.deque([0]), 0),
        (np.zeros(3), 1),
        (np.zeros(()), ()),
        (bytearray(2), 1),
        (array.array("d", [0]), 0),
    ],
)
def test_an_item_of_a_nested_container_is_followed(container, key):
    nested = {"a": [(container,)]}
    write = functools.partial(container.__setitem__, key)
    assert_follows(lambda: float(nested["a"][0][0][key]), write)


def test_a_constant_key_a_set_and_a_deep_chain_are_followed():
    table, members, last = {}, set(), Config()
    assert_follows(lambda: table["scale"], lambda number: table.update(scale=number))
    assert_follows(lambda: max(members), members.add)
    chain = functools.reduce(lambda inner, _: [inner], range(3000), last)

    def innermost():
        link = chain
        while isinstance(link, list):
            link = link[0]
        return link.scale

    assert_follows(innermost, lambda number: setattr(last, "scale", number))


def test_globals_closures_defaults_and_imports_are_followed(monkeypatch):
    module, cell = sys.modules[__name__], 0

    def set_cell(number):
        nonlocal cell
        cell = number

    def with_default(scale=1, *, other=1):
        return scale * other

    def importing():
        from tenon_test_settings import scale

        return scale

    set_global = functools.partial(monkeypatch.setattr, module, "SCALE")
    assert_follows(lambda: SCALE, set_global)
    assert_follows(lambda: globals()["SCALE"], set_global)
    assert_follows(tn.no_grad()(lambda: cell), set_cell)
    assert_follows(with_default, lambda number: with_default.__kwdefaults__.update(other=number))
    with_default.__kwdefaults__["other"] = 1
    assert_follows(with_default, lambda number: setattr(with_default, "__defaults__", (number,)))
    settings = types.ModuleType("tenon_test_settings")
    monkeypatch.setitem(sys.modules, settings.__name__, settings)
    assert_follows(importing, lambda number: setattr(settings, "scale", number))
    set_variable = lambda number: monkeypatch.setenv("SCALE", str(number))  # noqa: E731
    assert_follows(lambda: int(os.getenv("SCALE")), set_variable)
    variable = contextvars.ContextVar("scale")
    assert_follows(lambda: variable.get(), variable.set)


@pytest.mark.parametrize(
    "make_reader",
    [
        lambda config: functools.partial(lambda c: c.scale, config),
        lambda config: functools.partial(lambda c: c.scale, c=config),
        lambda config: types.MethodType(lambda self: self.scale, config),
        lambda config: lambda reference=weakref.ref(config): reference().scale,  # noqa: B008
        lambda config: lambda: dataclasses.asdict(config)["scale"],
        lambda config: copy.copy(config) and (lambda: copy.deepcopy(config).scale),
        lambda config: functools.partial(lambda array: array[0].scale, np.array([config])),
        lambda config: lambda: vars(config)["scale"],
        lambda config: lambda: config.__dict__["scale"],
    ],
)
def test_an_object_behind_a_wrapper_is_followed(make_reader):
    config = Config()
    assert_follows(make_reader(config), lambda number: setattr(config, "scale", number))


def test_class_attributes_and_replaced_methods_are_followed():
    class Base(nn.Module):
        scale = 1

        def forward(self):
            return self.scale

    class Derived(Base):
        def inherited_scale(self):
            return super().scale

    model = Derived()
    assert_follows(model.inherited_scale, lambda number: setattr(Base, "scale", number))
    assert_follows(model, lambda number: setattr(Base, "scale", number))
    assert_follows(model, lambda number: setattr(Derived, "scale", number))
    assert_follows(model, lambda number: setattr(Base, "forward", lambda self: number))


def test_an_argument_and_the_tensors_in_containers_are_followed():
    options, weights = types.SimpleNamespace(scale=1), {"w": [tn.ones(())]}
    compiled = tn.compile(lambda x, options: x * options.scale + weights["w"][0])
    assert compiled(tn.ones(()), options).item() == 2
    options.scale = 3
    assert compiled(tn.ones(()), options).item() == 4
    weights["w"][0] = tn.full((), 10.0)
    assert compiled(tn.ones(()), options).item() == 13


def test_the_state_of_hooks_and_of_a_custom_backward_is_followed():
    config, weight = Config(), nn.Parameter(tn.ones(()))

    class Scaled(tn.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, grad: grad * config.scale)

    slope = tn.compile(lambda: tn.grad(Scaled.apply(weight), weight)[0])
    step = tn.compile(lambda: (weight * 1).backward())
    for config.scale in (1, 2):
        assert slope().item() == config.scale
    for expected in (1, 2, 3):
        weight.grad = None
        step()
        assert weight.grad.item() == expected
        config.scale = expected + 1
        if expected == 1:
            weight.register_hook(lambda grad: grad * config.scale)


def counter_in_module():
    class Counter(nn.Module):
        steps = 0

        def forward(self, x):
            self.steps += 1
            return x * self.steps

    return Counter()


def counter_in_closure():
    count = 0

    def function(x):
        nonlocal count
        count = (count + 1) % 3
        return x * count

    return function


def counter_in_list():
    history = []

    def length():
        return len(history)

    return lambda x: history.append(None) or x * length()


def counter_in_iterator():
    numbers = itertools.count()
    return lambda x: x * next(numbers)


def counter_in_array():
    total = np.zeros(1, np.float32)
    return lambda x: x * float(np.add(total, 1, out=total)[0])


def counter_in_file():
    file = io.StringIO("123456789" * 2)
    return lambda x: x * int(file.read(1))


def python_random():
    random.seed(0)
    return lambda x: x * random.uniform(0, 1)


def numpy_random():
    np.random.seed(0)
    return lambda x: x * np.random.rand()


def numpy_generator():
    generator = np.random.default_rng(0)
    return lambda x: x * generator.normal()


@pytest.mark.parametrize(
    "make_function",
    [
        counter_in_module,
        counter_in_closure,
        counter_in_list,
        counter_in_iterator,
        counter_in_array,
        counter_in_file,
        python_random,
        numpy_random,
        numpy_generator,
    ],
)
def test_a_side_effect_happens_once_in_every_call(make_function):
    eager = make_function()
    expected = [eager(tn.ones(())).item() for _ in range(12)]
    compiled = tn.compile(make_function())
    assert [compiled(tn.ones(())).item() for _ in range(12)] == expected


@pytest.mark.parametrize(
    ("read", "reason"),
    [
        (lambda: time.perf_counter_ns(), "reads the clock"),
        (lambda: datetime.datetime.now().timestamp(), "reads the clock"),
        (lambda: np.random.default_rng().random(), "random numbers"),
    ],
)
def test_the_clock_and_entropy_are_read_in_every_call_with_a_warning(read, reason):
    compiled = tn.compile(lambda x: (x + 1, read()))
    with pytest.warns(UserWarning, match=reason):
        assert len({compiled(tn.ones(()))[1] for _ in range(16)}) == 16


def test_a_cache_or_a_stored_size_costs_one_more_trace():
    cache, last = {}, types.SimpleNamespace()

    def function(x):
        if "ramp" not in cache:
            cache["ramp"] = tn.arange(3)
        last.shape = x.shape
        return x + cache["ramp"]

    compiled, runs = compile_counted(function)
    for _ in range(4):
        assert compiled(tn.ones(2, 3)).tolist() == [[1, 2, 3]] * 2
    assert len(runs) == 2
    compiled(tn.ones(5, 3))
    assert last.shape == (5, 3)


class GrowingTable(nn.Module):
    """Caches a table for the longest input so far, as rotary embeddings do."""

    def __init__(self):
        super().__init__()
        self.length, self.first, self.masks = 0, None, {}

    def forward(self, x):
        length = x.shape[0]
        if self.length < length:
            self.length, self.table = length, tn.arange(length) * 2
        self.first = self.first or length
        if length not in self.masks:
            self.masks[length] = tn.full((1,), 1 / length)
        return (x + self.table[:length] + self.masks[length]) * self.first + self.length // length


def test_a_size_that_the_function_stored_keeps_its_value():
    eager, compiled = GrowingTable(), tn.compile(GrowingTable())
    for length in (4, 4, 4, 6, 6, 6, 3, 3, 4, 9, 9, 6):
        x = tn.ones(length)
        assert compiled(x).tolist() == pytest.approx(eager(x).tolist())
    assert (compiled.length, compiled.first, list(compiled.masks)) == (9, 4, [4, 6, 3, 9])


def test_freezing_a_parameter_that_no_op_reads_is_followed():
    layer = nn.Linear(2, 2)
    count = tn.compile(lambda: sum(p.numel() for p in layer.parameters() if p.requires_grad))
    assert count() == 6
    layer.bias.requires_grad_(False)
    assert count() == 4


def test_writing_into_an_existing_array_is_refused():
    total = np.zeros(2, np.float32)
    with pytest.raises(tn.TraceError, match="into the NumPy array `total`"):
        tn.compile(lambda x: tn.from_numpy(total).add_(x))(tn.ones(2))


def test_storing_a_size_that_depends_on_data_is_refused():
    config = Config()
    with pytest.raises(tn.TraceError, match="stores a size that depends on data"):
        tn.compile(lambda x: setattr(config, "scale", x[x > 0].shape[0]))(tn.ones(2))


def test_a_function_is_compiled_again_once_its_state_settles():
    state = Config(0)

    def warm_up(x):
        state.scale = min(state.scale + 1, 6)
        return x * state.scale

    compiled, runs = compile_counted(warm_up)
    assert [compiled(tn.ones(())).item() for _ in range(14)] == [1, 2, 3, 4, 5] + [6] * 9
    assert len(runs) == 9


def test_changes_to_the_containers_among_the_arguments_reach_the_caller():
    def function(batch, state):
        state.scale += 1
        batch["y"] = batch.pop("x") * state.scale

    compiled, runs = compile_counted(function)
    for _ in range(2):
        batch, state = {"x": tn.ones(())}, Config()
        compiled(batch, state)
        assert (list(batch), batch["y"].item(), state.scale) == (["y"], 2, 2)
    assert len(runs) == 1


def test_state_that_the_function_does_not_read_causes_no_trace(caplog):
    class Trainer:
        def __init__(self):
            self.model, self.step, self.options = nn.Linear(2, 1), 0, {"limit": 1.0}
            self.model.losses = []
            self.optimizer = tn.optim.SGD(self.model.parameters(), 0.1)

        def train(self, x):
            logging.getLogger(__name__).warning("traced")
            self.model.zero_grad()
            self.model(x).sum().backward()
            for group in self.optimizer.param_groups:
                nn.utils.clip_grad_norm_(group["params"], self.options["limit"])
            self.optimizer.step()

    trainer = Trainer()
    compiled = tn.compile(trainer.train)
    for trainer.step in range(5):
        compiled(tn.ones(3, 2))
        trainer.options["epoch"] = random.random()
        trainer.model.losses.append(0.0)
        trainer.optimizer.param_groups[0]["lr"] /= 2
    assert caplog.messages == ["traced"]


@pytest.mark.parametrize("limit", ["MAX_GUARDED_VALUES", "MAX_GUARDED_BYTES"])
def test_state_beyond_the_limits_is_read_in_every_call(limit, monkeypatch):
    monkeypatch.setattr(f"tenon.graph.tracing.python_state.{limit}", 100)
    table = [np.zeros(1) for _ in range(200)]
    compiled, runs = compile_counted(lambda x: x * float(sum(table)[0]))
    for number in (0, 0, 3):
        table[-1][0] = number
        assert compiled(tn.ones(())).item() == number
    assert len(runs) == 3


def test_what_the_garbage_collector_runs_is_not_part_of_the_function():
    times, traces = [], []

    def function(x):
        traces.append(None)
        gc.collect(0)
        return x * 2

    def on_collection(phase, details):
        times.append(time.perf_counter())

    def read_clock_after_collection(x):
        gc.collect(0)
        return x * time.perf_counter()

    compiled, clock = tn.compile(function), tn.compile(read_clock_after_collection)
    gc.callbacks.append(on_collection)
    try:
        for _ in range(3):
            compiled(tn.ones(1))
        assert times
        assert len(traces) == 1
        assert clock(tn.ones(1).double()) < clock(tn.ones(1).double())
    finally:
        gc.callbacks.remove(on_collection)


@pytest.mark.parametrize("threshold", [1, 2, 3, 5])
def test_a_collection_at_the_start_or_end_of_a_trace_is_not_part_of_it(threshold):
    traces = []

    def function(x):
        traces.append(None)
        return x * 2

    def on_collection(phase, details):
        time.perf_counter()

    compiled, thresholds = tn.compile(function), gc.get_threshold()
    gc.callbacks.append(on_collection)
    gc.set_threshold(threshold, 10**6, 10**6)
    try:
        for _ in range(3):
            compiled(tn.ones(1))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(on_collection)
    assert len(traces) == 1


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        tn.compile(tn.relu)(tn.ones(1))
        identity(None)
    assert "identity" in pstats.Stats(profile).get_stats_profile().func_profiles


@pytest.mark.parametrize(
    "change",
    [
        lambda optimizer, weight: optimizer.state.clear(),
        lambda optimizer, weight: optimizer.state.pop(weight),
        lambda optimizer, weight: optimizer.state[weight].clear(),
        lambda optimizer, weight: optimizer.state[weight].update(exp_avg=tn.ones(1)),
        lambda optimizer, weight: optimizer.load_state_dict(optimizer.state_dict()),
        lambda optimizer, weight: optimizer.param_groups[0].update(maximize=1),
        lambda optimizer, weight: optimizer.param_groups[0].update(params=[tn.ones(1)]),
        lambda optimizer, weight: setattr(
            optimizer, "param_groups", [optimizer.param_groups[0] | {"lr": 0.5}]
        ),
    ],
)
def test_changes_to_an_optimizer_are_followed(change):
    def train(wrap):
        weight = nn.Parameter(tn.zeros(1))
        optimizer = tn.optim.Adam([weight], 1.0)

        @wrap
        def step(slope):
            optimizer.zero_grad()
            (weight * slope).sum().backward()
            optimizer.step()

        for index, slope in enumerate([1.0, 2.0, 3.0, -1.0, -1.0, -1.0]):
            if index == 3:
                change(optimizer, weight)
            step(tn.tensor(slope))
            yield weight.item()

    assert list(train(tn.compile)) == pytest.approx(list(train(identity)))


def test_a_rate_that_the_step_changes_takes_effect_afterwards():
    weight = nn.Parameter(tn.zeros(1))
    optimizer = tn.optim.SGD([weight], 1.0)

    @tn.compile
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] /= 2

    assert [step() or weight.item() for _ in range(3)] == [-1, -1.5, -1.75]


def test_gradients_accumulate_in_a_function_that_steps_a_scheduler():
    weight = nn.Parameter(tn.zeros(1))
    scheduler = tn.optim.lr_scheduler.ExponentialLR(tn.optim.SGD([weight], 1.0), 0.5)
    accumulate = tn.compile(lambda: weight.sum().backward() or scheduler.step())
    assert [accumulate() or weight.grad.item() for _ in range(3)] == [1, 2, 3]
    assert scheduler.get_last_lr() == [0.125]


def test_reading_the_rate_of_a_scheduler():
    optimizer = tn.optim.SGD([nn.Parameter(tn.zeros(1))], 1.0)
    scheduler = tn.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    read = tn.compile(lambda: scheduler.get_last_lr()[0])
    assert [scheduler.step() or read() for _ in range(2)] == [0.5, 0.25]
    with pytest.raises(tn.TraceError, match="steps a scheduler and also reads"):
        tn.compile(lambda: scheduler.step() or scheduler.get_last_lr())()
