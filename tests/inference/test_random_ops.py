"""Random ops in saved and imported graphs draw what eager mode draws."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenon as tn
from tenon import nn
from tenon.cli import main
from tenon.ops.control import loop
from tenon.ops.generator import use_generator
from tests.capi.runner import call, run_from_c
from tests.onnx.peer import assert_agree, normal, parsed, saved


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(6, 8), nn.Linear(4, 6)

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, -1)
        return self.decoder(mean + tn.randn_like(mean) * (log_variance / 2).exp()).sigmoid()


def random_walk(x):
    def step(iteration, carried):
        return None, [carried[0] + tn.rand(6)], []

    return loop(step, [x], 3, None)[0][0]


FUNCTIONS = {
    "autoencoder": lambda: Autoencoder().eval(),
    "equal draws with a fixed shape": lambda: lambda x: x + tn.rand(6).exp() - tn.rand(6).exp(),
    "loop": lambda: random_walk,
    "traced parameters": lambda: lambda x: tn.normal(x, x.abs()) * x.sigmoid().bernoulli(),
    "distribution": lambda: lambda x: tn.distributions.Normal(x, x.exp(), False).rsample(),
}


def exported(function, folder):
    tn.export(function, folder / "m.tenon", {"x": tn.Spec(("n", 6))})
    return folder / "m.tenon"


def two_runs(run):
    tn.manual_seed(7)
    call("manual_seed", ctypes.c_uint64(7))
    return [run(normal(5, 6)), run(normal(5, 6))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_saved_graph_draws_the_numbers_of_eager_mode(name, tmp_path):
    function = FUNCTIONS[name]()
    path = exported(function, tmp_path)
    predictor = tn.inference.Predictor(path)
    expected = two_runs(lambda x: function(tn.tensor(x)).detach().numpy())
    assert not np.allclose(*expected)
    assert_agree(two_runs(lambda x: predictor.run({"x": x})["output_0"]), expected)
    assert_agree(two_runs(lambda x: run_from_c(path, {"x": x})["output_0"]), expected)
    with tn.flags(reference=True):
        assert_agree(two_runs(lambda x: predictor.run({"x": x})["output_0"]), expected)
    assert main(["verify", str(path)]) == 0


def test_an_onnx_model_converts_and_verifies(tmp_path):
    model = parsed("""m (float[n, 6] x) => (float[n, 6] y) {
        noise = RandomNormalLike<scale = 0.5>(x)
        coins = Bernoulli(noise)
        choices = Multinomial<sample_size = 6>(x)
        numbers = Cast<to = 1>(choices)
        y = Sum(noise, coins, numbers) }""")
    path, converted = saved(model, tmp_path), tmp_path / "m.tenon"
    assert main(["convert", str(path), str(converted)]) == main(["verify", str(path)]) == 0
    module = tn.onnx.load(path)
    expected = two_runs(lambda x: module(x).numpy())
    assert_agree(two_runs(lambda x: run_from_c(converted, {"x": x})["y"]), expected)


def test_threads_never_repeat_a_draw_and_may_have_their_own_generator(tmp_path):
    predictor = tn.inference.Predictor(exported(tn.rand_like, tmp_path))

    def run(_=None):
        return predictor.run({"x": normal(1, 6)})["output_0"].tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(run, range(200)))) == 200
    with use_generator(tn.Generator().manual_seed(3)):
        assert run() == tn.rand(6, generator=tn.Generator().manual_seed(3)).numpy().tobytes()
    assert tn.get_rng_state().tolist() == [0, 200]


def test_dropout_in_training_mode_and_a_generator_of_the_functions_are_refused(tmp_path):
    generator = tn.Generator()
    for function in (nn.Dropout(), lambda x: tn.rand_like(x, generator=generator)):
        with pytest.raises(tn.TraceError, match=r"state .* Call eval\(\)"):
            exported(function, tmp_path)
