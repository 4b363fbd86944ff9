"""se_e2_a with a type embedding is trained, saved and reordered."""

import numpy as np
import pytest

import tenon as tn
from tenon.core.errors import ModelFileError
from tenon.md import Potential, formats
from tenon.md.descriptors import embeddings
from tenon.md.network import PotentialNetwork
from tests.md.frozen_graph_cases import ANSWERS, assert_close, evaluate, read_model

pytestmark = pytest.mark.filterwarnings("ignore:.*sel")


def network_inputs(types=ANSWERS["open/types"]):
    by_type = [tn.tensor(np.flatnonzero(types == atom_type)) for atom_type in range(3)]
    return tn.tensor(ANSWERS["open/coord"]), None, tn.tensor(types).int(), by_type


def run(network, config, types=ANSWERS["open/types"], plan=None):
    """Returns the forces on the frame `open`."""
    parameters = None
    if config.fitting.num_parameters:
        fparam = ANSWERS["open/fparam"][:, None].repeat(len(types), 1)
        parameters = tn.tensor(np.concatenate([fparam, ANSWERS["open/aparam"]], 2))
    return network(*network_inputs(types), parameters, plan)[1][0]


@pytest.mark.parametrize("uses_series", [False, True])
@pytest.mark.parametrize("name", ["types-2.0.3", "types-skip", "types-gate"])
def test_the_shared_nets_get_the_gradient_of_a_force_loss(name, uses_series, monkeypatch):
    config = read_model(name)
    network = PotentialNetwork(config)
    plan = None
    if uses_series:
        monkeypatch.setattr(embeddings, "_PASSES_PER_NEIGHBOUR", 1e9)
        plan = network.plan_batch(*network_inputs())
        assert plan
    force = run(network, config, plan=plan)
    assert_close(force.detach().numpy(), ANSWERS[f"open/{name}"][:, 1:])
    parameters = list(network.descriptor.parameters())
    gradients = tn.grad(force.square().sum(), parameters)
    rng = np.random.default_rng(0)
    directions = [tn.tensor(rng.normal(size=tuple(x.shape))) for x in parameters]
    losses = []
    with tn.no_grad():
        for step in (1e-6, -2e-6):
            for parameter, direction in zip(parameters, directions, strict=True):
                parameter.add_(direction * step)
            trained = network.to_config()
            losses.append(run(PotentialNetwork(trained), trained).square().sum().item())
    slope = sum((x * y).sum().item() for x, y in zip(gradients, directions, strict=True))
    assert slope == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("name", ["types-gate", "types-gate-compressed"])
@tn.no_grad()
def test_reordering_the_types_keeps_the_forces(name):
    order = [2, 0, 1]
    config = read_model(name).reorder_types(order)
    force = run(PotentialNetwork(config), config, np.argsort(order)[ANSWERS["open/types"]])
    assert_close(force.numpy(), ANSWERS[f"open/{name}"][:, 1:])


@pytest.mark.parametrize(("name", "file"), [("hybrid-types", "a.dp"), ("types-gate", "a.tenon")])
def test_a_saved_model_gives_the_same_results(name, file, tmp_path):
    Potential(read_model(name), exact=True).save(tmp_path / file)
    potential = Potential.load(tmp_path / file, exact=True)
    assert_close(evaluate(potential, "open"), ANSWERS[f"open/{name}"])


@pytest.mark.parametrize(("name", "cause"), [("types-gate", "se_a_ebd_v2"), ("types-skip", "skip")])
def test_what_se_e2_a_cannot_express_is_not_written(name, cause, tmp_path):
    with pytest.raises(ModelFileError, match=f"cannot hold .*{cause}"):
        formats.write(read_model(name), tmp_path / "model.dp")
