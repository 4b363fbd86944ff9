"""What each rank runs. A program alone, on the joined batch, gives the expected values."""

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
    PROGRAMS[function.__name__] = function
    return function


def batches(count, *shape):
    """This rank's rows of each of `count` batches."""
    whole = np.random.default_rng(0).standard_normal((count, BATCH, *shape))
    return [tn.tensor(batch[rank() :: size()]) for batch in whole]


def wrapped(build, **options):
    """Each rank starts from other weights, and the buckets are many."""
    tn.manual_seed(rank())
    return distributed.DataParallel(build().double(), **{"bucket_cap_mb": 1e-4} | options)


def network():
    layers = nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Flatten(), nn.LayerNorm(12), nn.Linear(12, 2)
    return nn.Sequential(*layers).to(memory_format=tn.channels_last)


def trained(model, loss_of, inputs, compiles=False):
    optimizer = tn.optim.AdamW(model.parameters(), lr=0.05, weight_decay=0.1)

    def step(*x):
        optimizer.zero_grad()
        loss_of(model, *x).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    step = tn.compile(step) if compiles else step
    for x in inputs:
        step(*x) if isinstance(x, tuple) else step(x)
    return model.state_dict()


def squares(model, x):
    return (model(x) - 1).square().mean()


@program
def plain(compiles):
    return trained(wrapped(network), squares, batches(4, 2, 4, 4), compiles)


@program
def compiled_module(compiles):
    model = copy.deepcopy(wrapped(network, bucket_cap_mb=25))
    return trained(tn.compile(model) if compiles else model, squares, batches(3, 2, 4, 4))


class Forces(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
        self.spare, self.frozen = nn.Linear(2, 2), nn.Linear(3, 3).requires_grad_(False)

    def forward(self, x):
        x = x.detach().requires_grad_()
        return tn.grad(self.energy(self.frozen(x)).sum(), [x], create_graph=True)[0]


@program
def forces(compiles):
    """The last bias and the spare layer get no gradient, and so no weight decay."""
    return trained(wrapped(Forces), squares, batches(4, 3), compiles)


@program
def accumulation(compiles):
    model = wrapped(network)
    optimizer = tn.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def add(x):
        squares(model, x).backward()

    add = tn.compile(add) if compiles else add
    for number, x in enumerate(batches(9, 2, 4, 4)):
        # The second step averages each of its parts.
        with model.no_sync() if number in (0, 1, 6, 7) else contextlib.nullcontext():
            add(x)
        if number % 3 == 2:
            optimizer.step()
            optimizer.zero_grad(set_to_none=number == 2)
    return model.state_dict()


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.even, self.odd = nn.Linear(3, 3), nn.Linear(3, 1), nn.Linear(3, 1)

    def forward(self, x):
        if size() == 1:
            return tn.cat([self.even(self.trunk(x[::2])), self.odd(self.trunk(x[1::2]))])
        return (self.odd if rank() % 2 else self.even)(self.trunk(x))


@program
def heads(compiles):
    """Each head is used on only half of the ranks."""
    model = wrapped(Heads, find_unused_parameters=compiles)
    return trained(model, squares, batches(3, 3), compiles)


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
    def loss_of(model, x):
        first, second, third = model.module
        return third(Recomputed.apply(first(x), second)).square().mean()

    model = wrapped(lambda: nn.Sequential(*(nn.Linear(3, 3) for _ in range(3))))
    return trained(model, loss_of, batches(3, 3))


def statistics(compiles, **options):
    model = wrapped(lambda: nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1)), **options)
    return trained(model, squares, batches(3, 3), compiles)["module.0.running_mean"]


def masks(compiles):
    model = wrapped(lambda: nn.Dropout(0.5))
    tn.manual_seed(0)
    run = tn.compile(model) if compiles else model
    return {"masks": [run(tn.ones(64)) for _ in range(2)], "after": tn.rand(2)}


def order_of_work():
    model = wrapped(network)
    with tn.profile() as profile:
        squares(model, batches(1, 2, 4, 4)[0]).backward()
    return [event.op for event in profile.events]


def collectives():
    own, array = rank() + 1, np.full(2, rank() + 1.0)
    columns = tn.full((2, 3), float(own))
    distributed.all_reduce(columns[:, 1])
    distributed.all_reduce(array, "max")
    distributed.barrier()
    mean = tn.compile(lambda x: distributed.all_reduce(x * 2, "mean"))
    special = [tn.nan if rank() == place else own for place in (0, size() - 1, None)]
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
        "order": order_of_work(),
        "threads": tn.get_num_threads(),
        "own statistics": statistics(False, broadcast_buffers=False),
    }
    for compiles in (False, True):
        functions = PROGRAMS | {"statistics": statistics, "masks": masks}
        results |= {f"{name} {compiles}": run(compiles) for name, run in functions.items()}
    tn.save(results, f"{folder}/{rank()}.safetensors")


if __name__ == "__main__":
    main(sys.argv[1])
