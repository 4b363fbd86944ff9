import numpy as np
import pytest

import tenon as tn
from tenon.core.host import usable_cpus
from tests.distributed import programs
from tests.distributed.launching import mpirun


@pytest.fixture(scope="module", params=[2, 4])
def ranks(request, tmp_path_factory):
    """What each rank of one job found."""
    folder = tmp_path_factory.mktemp("ranks")
    unset = {"TENON_THREADS": None, "OMP_NUM_THREADS": None}
    job = mpirun(request.param, "-m", programs.__name__, folder, **unset)
    assert job.returncode == 0, job.stderr
    return [tn.load(folder / f"{rank}.safetensors") for rank in range(request.param)]


@pytest.mark.parametrize("compiles", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_ranks_reach_the_weights_of_one_on_the_joined_batch(ranks, name, compiles):
    alone, first = programs.PROGRAMS[name](False), ranks[0][f"{name} {compiles}"]
    for key, expected in alone.items():
        np.testing.assert_allclose(first[key].numpy(), expected.numpy(), rtol=0, atol=1e-10)
        assert all(own[f"{name} {compiles}"][key].equal(first[key]) for own in ranks)


def test_buckets_leave_while_backward_runs(ranks):
    order = ranks[0]["order"]
    assert order.index("start_bucket") < order.index("conv2d_weight_gradient")
    assert order.count("start_bucket") > order.count("await_buckets") == 1


def test_buffers_are_those_of_rank_0_unless_that_is_switched_off(ranks):
    whole = np.random.default_rng(0).standard_normal((3, programs.BATCH, 3))
    means = [[0.081, 0.09, 0.1] @ whole[:, r :: len(ranks)].mean(1) for r in range(len(ranks))]
    for own, mean in zip(ranks, means, strict=True):
        np.testing.assert_allclose(own["own statistics"].numpy(), mean)
        np.testing.assert_allclose(own["statistics False"].numpy(), means[0])
        np.testing.assert_allclose(own["statistics True"].numpy(), means[0])


@pytest.mark.parametrize("key", ["masks False", "masks True"])
def test_dropout_differs_by_rank_and_other_draws_do_not(ranks, key):
    masks = {tuple(mask.tolist()) for own in ranks for mask in own[key]["masks"]}
    assert len(masks) == 2 * len(ranks)
    assert all(own[key]["after"].equal(programs.masks(False)["after"]) for own in ranks)


def test_ranks_share_the_cores(ranks):
    assert {own["threads"] for own in ranks} == {max(1, usable_cpus() // len(ranks))}


def test_collectives(ranks):
    count = len(ranks)
    total = count * (count + 1) // 2
    for rank, found in enumerate(own["collectives"] for own in ranks):
        assert found["columns"].tolist() == [[rank + 1, total, rank + 1]] * 2
        assert found["array"] == [count] * 2
        assert found["numbers"] == [total, total / count, count, 1]
        assert found["half"].item() == 60000
        assert found["any"].tolist() == [True, False]
        assert found["empty"].shape == (0, 2)
        np.testing.assert_array_equal(found["nan"].numpy(), [np.nan, np.nan, count])
        assert found["compiled"] == [count + 1, count + 3]
        assert found["broadcast"].tolist() == [[count] * 2] * 3
        assert found["object"] == {"from": 1}
        gathered = found["gathered"] and [x.tolist() for x in found["gathered"]]
        assert gathered == ([list(range(n + 1)) for n in range(count)] if rank == 1 else None)
