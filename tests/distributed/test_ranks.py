import numpy as np
import pytest

import tenon as tn
from tenon.core.host import usable_cpus
from tests.distributed import programs
from tests.distributed.launching import mpirun


@pytest.fixture(scope="module", params=[2, 4])
def ranks(request, tmp_path_factory):
    """The results of each rank of one job that ran all the programs."""
    folder = tmp_path_factory.mktemp("ranks")
    unset = {"TENON_THREADS": None, "OMP_NUM_THREADS": None}
    job = mpirun(request.param, "-m", programs.__name__, folder, **unset)
    assert job.returncode == 0, job.stderr
    return [tn.load(folder / f"{rank}.safetensors") for rank in range(request.param)]


@pytest.mark.parametrize("use_compile", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_ranks_reach_the_same_weights_as_one_process_on_the_whole_batch(ranks, name, use_compile):
    single_process = programs.PROGRAMS[name](False)
    first = ranks[0][f"{name} {use_compile}"]
    for key, expected in single_process.items():
        np.testing.assert_allclose(first[key].numpy(), expected.numpy(), rtol=0, atol=1e-10)
        assert all(results[f"{name} {use_compile}"][key].equal(first[key]) for results in ranks)


def test_buckets_are_sent_while_backward_runs(ranks):
    order = ranks[0]["order"]
    assert order.index("start_bucket") < order.index("conv2d_weight_gradient")
    assert order.count("start_bucket") > order.count("await_buckets") == 1


def test_buffers_are_copied_from_rank_0_unless_broadcast_buffers_is_off(ranks):
    whole = np.random.default_rng(0).standard_normal((3, programs.BATCH, 3))
    means = [[0.081, 0.09, 0.1] @ whole[:, r :: len(ranks)].mean(1) for r in range(len(ranks))]
    for results, mean in zip(ranks, means, strict=True):
        np.testing.assert_allclose(results["own statistics"].numpy(), mean)
        np.testing.assert_allclose(results["statistics False"].numpy(), means[0])
        np.testing.assert_allclose(results["statistics True"].numpy(), means[0])


@pytest.mark.parametrize("key", ["masks False", "masks True"])
def test_dropout_differs_by_rank_and_other_draws_do_not(ranks, key):
    masks = {tuple(mask.tolist()) for results in ranks for mask in results[key]["masks"]}
    assert len(masks) == 2 * len(ranks)
    assert all(results[key]["after"].equal(programs.masks(False)["after"]) for results in ranks)


def test_ranks_share_the_cores(ranks):
    assert {results["threads"] for results in ranks} == {max(1, usable_cpus() // len(ranks))}


def test_collectives_combine_the_values_of_all_ranks(ranks):
    count = len(ranks)
    total = count * (count + 1) // 2
    for rank, collected in enumerate(results["collectives"] for results in ranks):
        assert collected["columns"].tolist() == [[rank + 1, total, rank + 1]] * 2
        assert collected["array"] == [count] * 2
        assert collected["numbers"] == [total, total / count, count, 1]
        assert collected["half"].item() == 60000
        assert collected["any"].tolist() == [True, False]
        assert collected["empty"].shape == (0, 2)
        np.testing.assert_array_equal(collected["nan"].numpy(), [np.nan, np.nan, count])
        assert collected["compiled"] == [count + 1, count + 3]
        assert collected["broadcast"].tolist() == [[count] * 2] * 3
        assert collected["object"] == {"from": 1}
        gathered = collected["gathered"] and [x.tolist() for x in collected["gathered"]]
        assert gathered == ([list(range(n + 1)) for n in range(count)] if rank == 1 else None)
