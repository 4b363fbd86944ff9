import pytest

import tenon as tn


@pytest.fixture(scope="session")
def layer():
    return tn.nn.Linear(3, 4).requires_grad_(False)


@pytest.fixture(scope="session")
def expect(layer):
    """A function that computes the model's expected output in float64."""
    weight, bias = layer.weight.double().numpy(), layer.bias.double().numpy()
    return lambda x: (x @ weight.T + bias).clip(min=0)


@pytest.fixture(scope="session")
def path(layer, tmp_path_factory):
    """The path of a model that maps "x" of shape (batch, 3) to "y" of shape (batch, 4)."""
    path = tmp_path_factory.mktemp("capi") / "layer.tenon"
    inputs = {"x": tn.Spec(("batch", 3), tn.float32)}
    tn.export(lambda x: layer(x).relu(), path, inputs=inputs, outputs=["y"])
    return path
