import collections
import multiprocessing

import numpy as np
import pytest
import torch

import tenon as tn
from tenon.utils import data

Point = collections.namedtuple("Point", "x y")
with_any_workers = pytest.mark.parametrize("workers", [0, 2])


class FunctionDataset(data.Dataset):
    def __init__(self, function, size=10):
        self.function, self.size = function, size

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.size


class NoisyStream(data.IterableDataset):
    def __iter__(self):
        return (tn.rand(()) + index for index in range(10))

    def __len__(self):
        return 10


class LazySampler(data.Sampler):
    def __iter__(self):
        return (tn.randint(0, 10, ()).item() for _ in range(10))


def to_python(value):
    """Convert a Tenon or PyTorch batch to Python values that can be compared with `==`."""
    if hasattr(value, "tolist"):
        return str(value.dtype).split(".")[-1], value.tolist()
    if isinstance(value, dict):
        return type(value), {key: to_python(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [to_python(item) for item in value]
    return value


def loader_workers():
    children = multiprocessing.active_children()
    return [child for child in children if child.name.startswith("tenon-loader")]


def sample(library, index):
    return collections.OrderedDict(
        tensor=library.full((2,), float(index)),
        array=np.arange(3, dtype=np.uint8) + index,
        numbers=(index, index / 2, index > 1, np.float32(index), f"name {index}"),
        point=Point(index, [1.0, 2.0]),
    )


@with_any_workers
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 4},
        {"batch_size": 4, "drop_last": True},
        {"batch_size": None},
        {"batch_size": 2, "sampler": [5, 0, 5]},
        {"batch_sampler": [[3, 1], [2]]},
        {"batch_size": 4, "collate_fn": len},
    ],
    ids=str,
)
def test_batches_match_pytorch(options, workers):
    ours = data.DataLoader([sample(tn, i) for i in range(6)], num_workers=workers, **options)
    theirs = torch.utils.data.DataLoader([sample(torch, i) for i in range(6)], **options)
    assert len(ours) == len(theirs)
    assert to_python(list(ours)) == to_python(list(theirs))


def test_a_tensor_dataset_gives_a_batch_in_one_op_for_each_tensor():
    dataset = data.TensorDataset(tn.arange(200.0).reshape(100, 2), tn.arange(100))
    nested = data.Subset(data.Subset(dataset, range(99, -1, -1)), tn.arange(-50, 0))
    kernels = []
    for size in (5, 50):
        with tn.profile() as profile:
            batch = next(iter(data.DataLoader(data.Subset(dataset, range(100)), size)))
        kernels.append(len(profile.events))
        assert batch[1].tolist() == list(range(size))
    assert kernels[0] == kernels[1]
    expected = data.default_collate([nested[index] for index in range(50)])
    assert to_python(next(iter(data.DataLoader(nested, 50)))) == to_python(expected)


def test_overridden_getitem_and_getitems_are_used():
    class Centred(data.TensorDataset):
        def __getitem__(self, index):
            (row,) = super().__getitem__(index)
            return row - row.mean()

    class Batched(FunctionDataset):
        def __getitems__(self, indices):
            return [len(indices)] * len(indices)

    (batch,) = data.DataLoader(Centred(tn.tensor([[0.0, 2.0], [10.0, 14.0]])), 2)
    assert batch.tolist() == [[-1, 1], [-2, 2]]
    assert [x.tolist() for x in data.DataLoader(Batched(None, 3), 2)] == [[2, 2], [1]]


@pytest.mark.parametrize(
    "options",
    [
        {"dataset": FunctionDataset(lambda index: tn.rand(()) + index), "shuffle": True},
        {"dataset": FunctionDataset(lambda index: tn.rand(()) + index), "sampler": LazySampler()},
        {"dataset": NoisyStream()},
    ],
    ids=["shuffled", "lazy sampler", "stream"],
)
def test_random_numbers_depend_on_the_seed_and_not_on_num_workers(options):
    def epochs(seed, workers):
        tn.manual_seed(seed)
        loader = data.DataLoader(batch_size=3, num_workers=workers, **options)
        next(iter(loader))
        return [[[*batch.tolist(), tn.rand(()).item()] for batch in loader] for _ in range(2)]

    expected = epochs(0, 0)
    assert epochs(0, 1) == epochs(0, 3) == expected != epochs(1, 0)
    numbers = [number % 1 for epoch in expected for batch in epoch for number in batch]
    assert len(set(numbers)) == len(numbers) == 28


def test_a_loader_with_a_generator_leaves_the_default_one_alone():
    def order():
        generator = tn.Generator().manual_seed(3)
        return next(iter(data.DataLoader(range(20), 20, True, generator=generator))).tolist()

    state = tn.get_rng_state().tolist()
    assert order() == order() != sorted(order()) == list(range(20))
    assert tn.get_rng_state().tolist() == state


@with_any_workers
def test_an_exception_arrives_after_the_batches_before_it(workers):
    seen = []
    loader = data.DataLoader(FunctionDataset(lambda index: 6 // (3 - index)), num_workers=workers)
    with pytest.raises(ZeroDivisionError):
        seen.extend(batch.item() for batch in loader)
    assert seen == [2, 3, 6]
    assert not loader_workers()


def test_a_workers_seed_leaves_the_callers_generator_alone():
    tn.manual_seed(7)
    list(data.DataLoader(range(4), num_workers=2, worker_init_fn=tn.manual_seed))
    assert tn.initial_seed() == 7


@pytest.mark.parametrize("lengths", [[3, 8], [0.5, 0.25, 0.25], [0.33, 0.33, 0.34], [1.0]])
def test_a_split_has_pytorchs_sizes_and_every_sample_once(lengths):
    tn.manual_seed(0)
    parts = data.random_split(range(11), lengths)
    expected = torch.utils.data.random_split(range(11), lengths)
    assert list(map(len, parts)) == list(map(len, expected))
    samples = [x for part in parts for x in part]
    assert samples != sorted(samples) == list(range(11))


def test_datasets_join_end_to_end():
    joined = FunctionDataset(abs, 2) + data.ConcatDataset([[], [7, 8]])
    assert (list(joined), joined[-1], len(joined)) == ([0, 1, 7, 8], 8, 4)


def test_random_samplers_have_the_documented_distributions():
    tn.manual_seed(0)
    drawn = list(data.RandomSampler(range(5), num_samples=12))
    assert (sorted(drawn[:5]), sorted(drawn[5:10]), len(drawn)) == ([*range(5)], [*range(5)], 12)
    assert len(set(data.RandomSampler(range(50), replacement=True))) < 50
    assert sorted(data.SubsetRandomSampler([9, 4, 6])) == [4, 6, 9]
    assert sorted(data.WeightedRandomSampler([1, 0, 99], 2, replacement=False)) == [0, 2]
    counts = np.bincount(list(data.WeightedRandomSampler([1, 0, 3], 4000)))
    np.testing.assert_allclose(counts, [1000, 0, 3000], rtol=0.1)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: data.DataLoader([1], 0), "DataLoader: batch_size is 0"),
        (lambda: data.DataLoader([1], num_workers=-1), "num_workers is -1"),
        (lambda: data.DataLoader([], shuffle=True), "the dataset is empty"),
        (lambda: data.DataLoader([1], shuffle=True, sampler=[0]), "Drop shuffle"),
        (lambda: data.DataLoader([1], 2, batch_sampler=[[0]]), "Drop batch_size"),
        (lambda: data.DataLoader(NoisyStream(), shuffle=True), "sets its own order"),
        (lambda: data.TensorDataset(tn.ones(2), tn.ones(3)), r"\(2,\) and \(3,\)"),
        (lambda: data.TensorDataset(np.ones(2)), "expected tensors, got ndarray"),
        (lambda: data.random_split(range(5), [2, 2]), "do not divide 5 samples"),
        (lambda: data.default_collate([tn.ones(2), tn.ones(3)]), r"0 and 1 .* \(2,\) and \(3,\)"),
        (lambda: data.default_collate([[1], [1, 2]]), "lengths 1 and 2"),
        (lambda: data.default_collate([{"a": 1}, {"b": 1}]), "the same keys"),
        (lambda: data.default_collate([None]), "cannot stack a NoneType"),
    ],
)
def test_invalid_use_raises_a_clear_error(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


@with_any_workers
@pytest.mark.parametrize("batch_size", [None, 2])
def test_another_librarys_tensors_become_tenons(workers, batch_size):
    rows = torch.arange(6).reshape(2, 3).T.bfloat16()[:2]
    samples = torch.utils.data.TensorDataset(rows)
    loader = data.DataLoader(samples, batch_size, num_workers=workers)
    assert tn.stack([x for (x,) in loader]).reshape(2, 2).equal(tn.from_dlpack(rows))


def test_a_sampler_of_ten_billion_samples_starts_at_once():
    data = tn.utils.data.TensorDataset(tn.arange(5))
    sampler = tn.utils.data.RandomSampler(data, replacement=True, num_samples=10**10)
    (batch,) = next(iter(tn.utils.data.DataLoader(data, batch_size=200, sampler=sampler)))
    assert set(batch.tolist()) == set(range(5))
