"""A loader's workers are separate processes, and behave as PyTorch's do."""

import contextlib
import copy
import multiprocessing
import os
import random
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import zipfile
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch

import tenon as tn
from tenon.core.device import gpu
from tenon.utils import data
from tests.utils.test_data import FunctionDataset, loader_workers, to_python

SIZE = 24
EXPECTED = list(range(SIZE))
module_state = SimpleNamespace(file=None)


@pytest.fixture(autouse=True)
def check_that_no_worker_is_left():
    yield
    assert not loader_workers()


def load(dataset, library=data, **options):
    options = {"batch_size": None, "num_workers": 2} | options
    return list(library.DataLoader(dataset, **options))


def let_other_workers_run():
    time.sleep(0.001)


def read_record(file, index):
    file.seek(4 * index)
    let_other_workers_run()
    return int.from_bytes(file.read(4))


@pytest.fixture
def records(tmp_path):
    path = tmp_path / "records"
    path.write_bytes(b"".join(index.to_bytes(4) for index in EXPECTED))
    return path


@pytest.mark.parametrize("owner", [SimpleNamespace(file=None), module_state], ids=["own", "module"])
@pytest.mark.parametrize(
    "wrap",
    [lambda x: x, lambda x: data.Subset(x, EXPECTED), lambda x: data.ConcatDataset([[], x])],
    ids=["alone", "Subset", "ConcatDataset"],
)
def test_each_worker_opens_its_own_file(records, owner, wrap):
    def get(index):
        owner.file = owner.file or records.open("rb", buffering=0)
        return read_record(owner.file, index)

    assert load(wrap(FunctionDataset(get, SIZE))) == EXPECTED
    assert owner.file is None


def test_a_file_that_is_already_open_has_its_own_offset_in_each_worker(records):
    with records.open("rb", buffering=0) as file:
        file.seek(8)
        assert load(FunctionDataset(lambda _: file.tell(), 2)) == [8, 8]
        assert load(FunctionDataset(lambda index: read_record(file, index), SIZE)) == EXPECTED
        assert file.tell() == 8


def test_sqlite_hdf5_and_zip_files_can_be_read(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as database, database:
        database.execute("create table numbers (value)")
        database.executemany("insert into numbers values (?)", [(i,) for i in EXPECTED])
    with h5py.File(tmp_path / "h5", "w") as file:
        file["numbers"] = EXPECTED
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        for index in EXPECTED:
            archive.writestr(str(index), f"{index:9000}")
    opened = {}

    def get(index):
        if not opened:
            opened.update(db=sqlite3.connect(tmp_path / "db"), h5=h5py.File(tmp_path / "h5"))
        rows = opened["db"].execute("select value from numbers where rowid = ?", [index + 1])
        return [
            rows.fetchone()[0],
            int(opened["h5"]["numbers"][index]),
            int(archive.read(str(index))),
        ]

    with zipfile.ZipFile(tmp_path / "zip") as archive:
        assert load(FunctionDataset(get, SIZE)) == [[index] * 3 for index in EXPECTED]


def test_scratch_buffers_and_generators_are_private_as_in_pytorch():
    scratch = np.zeros(1)
    generator = np.random.RandomState(0)

    def get(index):
        scratch[0] = index
        let_other_workers_run()
        return [float(scratch[0]), generator.rand()]

    dataset = FunctionDataset(get, SIZE)
    assert load(dataset) == load(dataset, torch.utils.data)


@pytest.mark.parametrize("persistent", [False, True])
def test_worker_init_fn_sets_up_the_workers_own_dataset_as_in_pytorch(persistent):
    def two_epochs(library):
        def initialize(worker_id):
            info = library.get_worker_info()
            info.dataset.state = [worker_id, info.id, info.num_workers, 0]

        def get(index):
            dataset.state[-1] += 1
            return [index, *dataset.state]

        dataset = FunctionDataset(get, 7)
        options = {"worker_init_fn": initialize, "persistent_workers": persistent}
        loader = library.DataLoader(dataset, 2, num_workers=2, **options)
        return to_python([list(loader), list(loader)])

    assert two_epochs(data) == two_epochs(torch.utils.data)
    assert data.get_worker_info() is None


def test_persistent_workers_restart_an_abandoned_epoch():
    loader = data.DataLoader(range(SIZE), None, num_workers=2, persistent_workers=True)
    assert next(iter(loader)) == 0
    workers = set(loader_workers())
    assert list(loader) == EXPECTED
    assert set(loader_workers()) == workers
    assert list(copy.deepcopy(loader)) == EXPECTED


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("shard_sizes", [(7, 2, 4), (0, 5, 3)])
@pytest.mark.parametrize("shards_in_init", [False, True])
def test_a_sharded_stream_gives_pytorchs_batches(shard_sizes, shards_in_init, drop_last):
    def batches(library):
        class Shards(library.IterableDataset):
            def __iter__(self):
                shard = self.shard if shards_in_init else library.get_worker_info().id
                return iter(range(100 * shard, 100 * shard + shard_sizes[shard]))

        def initialize(worker_id):
            library.get_worker_info().dataset.shard = worker_id

        options = {"worker_init_fn": initialize} if shards_in_init else {}
        return load(Shards(), library, batch_size=2, num_workers=3, drop_last=drop_last, **options)

    assert to_python(batches(data)) == to_python(batches(torch.utils.data))


def test_an_unsharded_stream_is_read_once():
    class Numbers(data.IterableDataset):
        def __iter__(self):
            return iter(range(3))

    assert load(Numbers()) == [0, 1, 2]
    with pytest.warns(UserWarning, match="only the first of 2 workers"):
        assert load(Numbers(), worker_init_fn=random.seed) == [0, 1, 2]


def test_global_generators_differ_by_worker_and_epoch_and_follow_the_seed():
    def draw(_):
        return [random.random(), np.random.rand(), torch.rand((), dtype=torch.float64).item()]

    def two_epochs(seed):
        tn.manual_seed(seed)
        return np.ravel([load(FunctionDataset(draw, 4)) for _ in range(2)]).tolist()

    numbers = two_epochs(0)
    assert numbers == two_epochs(0) != two_epochs(1)
    assert len(set(numbers)) == len(numbers)


def test_a_workers_seed_is_the_base_seed_plus_its_id():
    seeds = []
    dataset = FunctionDataset(lambda _: [data.get_worker_info().seed, *seeds], 2)
    first, second = load(dataset, worker_init_fn=lambda _: seeds.append(tn.initial_seed()))
    assert [*first, *second] == [first[0], first[0], first[0] + 1, first[0] + 1]


def test_a_seed_from_worker_init_fn_decides_the_workers_numbers():
    drawn = load(FunctionDataset(lambda _: tn.rand(()).item(), 4), worker_init_fn=tn.manual_seed)
    generators = [tn.Generator().manual_seed(seed) for seed in (0, 1)]
    assert drawn == [tn.rand((), generator=generator).item() for generator in generators * 2]


def test_tensors_arrive_with_their_values_dtypes_and_memory_formats():
    images = tn.arange(120.0).reshape(2, 3, 4, 5)
    tensors = [
        images.contiguous(memory_format=tn.channels_last),
        images.bfloat16()[:, ::2],
        images.flip(1) > 7,
        tn.tensor(3),
        tn.ones(3).expand(2, 3),
        tn.empty(0, 2),
        tn.arange(300_000),
    ]
    received = load(tensors)
    assert to_python(received) == to_python(tensors)
    assert received[0].stride() == tensors[0].stride()
    assert received[3].add_(1).item() == 4


def test_workers_run_kernels_after_the_main_process_has_used_its_threads():
    x = tn.ones(256, 256)
    with tn.flags(threads=2):
        expected = (x @ x).sum().item()
        assert (
            load(FunctionDataset(lambda _: (x @ x).sum().item(), 2), timeout=60) == [expected] * 2
        )


def test_workers_share_the_callers_grad_mode():
    weight = tn.ones(1, requires_grad=True)
    with tn.no_grad():
        batches = load(FunctionDataset(lambda index: weight * index))
    assert [batch.requires_grad for batch in batches] == [False] * 10


def test_a_batch_that_requires_grad_keeps_its_graph():
    weight = tn.ones(1, requires_grad=True)
    with pytest.warns(UserWarning, match="in the main process, because a batch requires grad"):
        sum(load(FunctionDataset(lambda index: weight * index))).backward()
    assert weight.grad.item() == 45


@pytest.mark.parametrize("first_unpicklable", [0, 1, 7])
@pytest.mark.parametrize("is_index", [False, True])
def test_unpicklable_batches_and_indices_are_loaded_in_the_main_process(
    first_unpicklable, is_index
):
    items = [*range(first_unpicklable), threading.Lock(), *range(5)]
    with pytest.warns(UserWarning, match="cannot be pickled"):
        loaded = load(FunctionDataset(lambda key: key), sampler=items) if is_index else load(items)
    assert loaded == items


def test_a_dataset_that_uses_the_gpu_is_loaded_in_the_main_process(monkeypatch):
    monkeypatch.setattr(gpu, "loaded", SimpleNamespace(synchronize=os.getpid))
    with pytest.warns(UserWarning, match="uses the GPU"):
        assert load(FunctionDataset(lambda _: gpu.backend.synchronize(), 2)) == [os.getpid()] * 2


def test_order_is_kept_when_a_later_batch_is_ready_first():
    later_is_done = multiprocessing.Event()

    def get(index):
        if index == 0:
            assert later_is_done.wait(30)
        if index == 3:
            later_is_done.set()
        return index

    assert load(FunctionDataset(get)) == list(range(10))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_keeps_its_type_and_the_epoch_can_continue(workers):
    class BadSample(Exception):
        def __init__(self, index, reason):
            super().__init__(f"sample {index} is {reason}")

    def get(index):
        if index == 0:
            raise BadSample(index, "damaged")
        return os.stat("/no/such/file") if index == 1 else index

    batches = iter(data.DataLoader(FunctionDataset(get, 4), None, num_workers=workers))
    with pytest.raises(BadSample, match="sample 0 is damaged"):
        next(batches)
    with pytest.raises(FileNotFoundError) as caught:
        next(batches)
    assert caught.value.filename == "/no/such/file"
    assert list(batches) == [2, 3]


def test_an_error_in_worker_init_fn_arrives_with_its_traceback():
    with pytest.raises(ZeroDivisionError, match=r"(?s)in DataLoader worker 0.*1 / worker_id"):
        load(range(4), worker_init_fn=lambda worker_id: 1 / worker_id)


@pytest.mark.parametrize(
    ("die", "cause"),
    [(lambda: os._exit(3), "with exit code 3"), (lambda: signal.raise_signal(9), "on signal 9")],
)
def test_a_dead_worker_is_reported(die, cause):
    def get(index):
        return die() if index == 3 and data.get_worker_info() else index

    with pytest.raises(RuntimeError, match=f"worker 1 .* exited unexpectedly {cause}"):
        load(FunctionDataset(get))


def test_a_stuck_worker_times_out():
    with pytest.raises(tn.TenonError, match=r"no batch came within 0\.05 s"):
        load(FunctionDataset(lambda _: time.sleep(30)), timeout=0.05)


def test_breaking_out_ends_the_workers_and_the_reading():
    was_read = multiprocessing.RawArray("b", 1000)
    dataset = FunctionDataset(lambda index: was_read.__setitem__(index, 1) or index, 1000)
    for _ in data.DataLoader(dataset, num_workers=2, prefetch_factor=3):
        assert len(loader_workers()) == 2
        break
    assert not loader_workers()
    assert np.flatnonzero(was_read).max() <= 6


def test_a_daemon_process_can_have_workers():
    def check():
        assert load(range(SIZE)) == EXPECTED

    process = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


UNGUARDED_SCRIPT = """
import time
import tenon as tn

def collate(batch):
    if batch[0] == 1:
        time.sleep({seconds})
    return batch[0]

for index in tn.utils.data.DataLoader(range(9), num_workers=2, collate_fn=collate):
    print(index, flush=True)
    time.sleep({pause})
"""


@pytest.mark.parametrize("interrupt", [True, False], ids=["Ctrl-C", "killed"])
def test_workers_end_quietly_with_the_main_process(tmp_path, interrupt):
    script = tmp_path / "train.py"
    delays = {"seconds": 100, "pause": 0} if interrupt else {"seconds": 0, "pause": 100}
    script.write_text(UNGUARDED_SCRIPT.format(**delays))
    with subprocess.Popen(
        [sys.executable, script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "0\n"
        if interrupt:
            os.killpg(process.pid, signal.SIGINT)
        else:
            process.kill()
        # The pipes close only when the workers, which inherit them, have exited too.
        _, errors = process.communicate(timeout=30)
    assert errors.count("KeyboardInterrupt") == int(interrupt)
    assert "tenon-loader" not in errors
