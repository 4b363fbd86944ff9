"""The programs that every rank runs.

Running a program in a single process, on the whole batch, gives the expected values.
"""

import contextlib
import copy
import sys

import numpy as np

import tenon as tn
from tenon import distributed, nn
from tenon.distributed import rank, size

BATCH = 8
PROGRAMS = {}


def program(function):
    """Register a training program, whose final weights are compared with a single process's."""
    PROGRAMS[function.__name__] = function
    return function


def batches(count, *shape):
    """Return this rank's rows of each of `count` batches."""
    whole = np.random.default_rng(0).standard_normal((count, BATCH, *shape))
    return [tn.tensor(batch[rank() :: size()]) for batch in whole]


def build_data_parallel(build, **options):
    """Wrap a model that starts from different weights on each rank, in many small buckets."""
    tn.manual_seed(rank())
    return distributed.DataParallel(build().double(), **{"bucket_cap_mb": 1e-4} | options)


def network():
    layers = nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Flatten(), nn.LayerNorm(12), nn.Linear(12, 2)
    return nn.Sequential(*layers).to(memory_format=tn.channels_last)


def train(model, loss_fn, inputs, use_compile=False):
    optimizer = tn.optim.AdamW(model.parameters(), lr=0.05, weight_decay=0.1)

    def step(*x):
        optimizer.zero_grad()
        loss_fn(model, *x).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    step = tn.compile(step) if use_compile else step
    for x in inputs:
        step(*x) if isinstance(x, tuple) else step(x)
    return model.state_dict()


def squared_error(model, x):
    return (model(x) - 1).square().mean()


@program
def plain(use_compile):
    return train(build_data_parallel(network), squared_error, batches(4, 2, 4, 4), use_compile)


@program
def compiled_module(use_compile):
    model = copy.deepcopy(build_data_parallel(network, bucket_cap_mb=25))
    return train(tn.compile(model) if use_compile else model, squared_error, batches(3, 2, 4, 4))


class ForceModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
        self.spare = nn.Linear(2, 2)
        self.frozen = nn.Linear(3, 3).requires_grad_(False)

    def forward(self, x):
        x = x.detach().requires_grad_()
        return tn.grad(self.energy(self.frozen(x)).sum(), [x], create_graph=True)[0]


@program
def forces(use_compile):
    """The last bias and the spare layer get no gradient, and so no weight decay."""
    return train(build_data_parallel(ForceModel), squared_error, batches(4, 3), use_compile)


@program
def accumulation(use_compile):
    model = build_data_parallel(network)
    optimizer = tn.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def add(x):
        squared_error(model, x).backward()

    add = tn.compile(add) if use_compile else add
    for number, x in enumerate(batches(9, 2, 4, 4)):
        # The second optimizer step (batches 3 to 5) averages after every batch.
        with model.no_sync() if number in (0, 1, 6, 7) else contextlib.nullcontext():
            add(x)
        if number % 3 == 2:
            optimizer.step()
            optimizer.zero_grad(set_to_none=number == 2)
    return model.state_dict()


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Linear(3, 3)
        self.even = nn.Linear(3, 1)
        self.odd = nn.Linear(3, 1)

    def forward(self, x):
        if size() == 1:
            return tn.cat([self.even(self.trunk(x[::2])), self.odd(self.trunk(x[1::2]))])
        return (self.odd if rank() % 2 else self.even)(self.trunk(x))


@program
def heads(use_compile):
    """Each head is used on only half of the ranks."""
    model = build_data_parallel(TwoHeads, find_unused_parameters=use_compile)
    return train(model, squared_error, batches(3, 3), use_compile)


class Recomputed(tn.autograd.Function):
    @staticmethod
    def forward(ctx, x, layer):
        ctx.save_for_backward(x)
        ctx.layer = layer
        return layer(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with tn.enable_grad():
            ctx.layer(x).backward(grad)
        return x.grad, None


@program
def nested(_):
    """A backward pass runs inside another, as in activation checkpointing."""

    def loss_fn(model, x):
        first, second, third = model.module
        return third(Recomputed.apply(first(x), second)).square().mean()

    model = build_data_parallel(lambda: nn.Sequential(*(nn.Linear(3, 3) for _ in range(3))))
    return train(model, loss_fn, batches(3, 3))


def statistics(use_compile, **options):
    model = build_data_parallel(
        lambda: nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1)), **options
    )
    return train(model, squared_error, batches(3, 3), use_compile)["module.0.running_mean"]


def masks(use_compile):
    model = build_data_parallel(lambda: nn.Dropout(0.5))
    tn.manual_seed(0)
    run = tn.compile(model) if use_compile else model
    return {"masks": [run(tn.ones(64)) for _ in range(2)], "after": tn.rand(2)}


def profiled_op_order():
    model = build_data_parallel(network)
    with tn.profile() as profile:
        squared_error(model, batches(1, 2, 4, 4)[0]).backward()
    return [event.op for event in profile.events]


def collectives():
    own = rank() + 1
    array = np.full(2, rank() + 1.0)
    columns = tn.full((2, 3), float(own))
    distributed.all_reduce(columns[:, 1])
    distributed.all_reduce(array, "max")
    distributed.barrier()
    mean = tn.compile(lambda x: distributed.all_reduce(x * 2, "mean"))
    special = [tn.nan if rank() == nan_rank else own for nan_rank in (0, size() - 1, None)]
    return {
        "columns": columns,
        "array": array.tolist(),
        "numbers": [distributed.all_reduce(own, op) for op in ("sum", "mean", "max", "min")],
        "half": distributed.all_reduce(tn.tensor(60000.0).half(), "mean"),
        "any": distributed.all_reduce(tn.tensor([rank() == 1, False])),
        "empty": distributed.all_reduce(tn.zeros(0, 2)),
        "nan": distributed.all_reduce(tn.tensor(special, tn.float32), "max"),
        "compiled": [mean(tn.tensor(float(own + n))).item() for n in range(2)],
        "broadcast": distributed.broadcast(tn.full((2, 3), own).bfloat16().T, size() - 1),
        "object": distributed.broadcast({"from": rank()}, 1),
        "gathered": distributed.gather(tn.arange(own), 1),
    }


def main(folder):
    results = {
        "collectives": collectives(),
        "order": profiled_op_order(),
        "threads": tn.get_num_threads(),
        "own statistics": statistics(False, broadcast_buffers=False),
    }
    for use_compile in (False, True):
        functions = PROGRAMS | {"statistics": statistics, "masks": masks}
        results |= {f"{name} {use_compile}": run(use_compile) for name, run in functions.items()}
    tn.save(results, f"{folder}/{rank()}.safetensors")


if __name__ == "__main__":
    main(sys.argv[1])
