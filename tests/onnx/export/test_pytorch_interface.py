"""`tenon.onnx.export` takes the calls that scripts make to `torch.onnx.export`."""

import io

import numpy as np
import onnx
import pytest

import tenon as tn
from tenon import nn
from tests.onnx.export.runtimes import assert_runtimes_match
from tests.onnx.peer import normal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def shapes(infos):
    dims = {info.name: info.type.tensor_type.shape.dim for info in infos}
    return {name: [dim.dim_param or dim.dim_value for dim in shape] for name, shape in dims.items()}


@pytest.mark.parametrize("opset", [10, 11, 13, 17, 23])
def test_names_dynamic_axes_and_opsets(opset, path):
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU6(), nn.PixelShuffle(2)),
        *(nn.Dropout(), nn.GELU(), nn.LayerNorm(12), nn.Softmax(1)),
    )
    tn.onnx.export(
        model,
        tn.randn(1, 1, 5, 6),
        path,
        export_params=True,
        do_constant_folding=True,
        opset_version=opset,
        input_names=["input"],
        output_names=["output"],
        dynamic_axes={"input": {0: "batch size"}, "output": {0: "batch size"}},
    )
    assert all(module.training for module in model.modules())
    proto = onnx.load(path)
    assert proto.opset_import[0].version == opset
    assert shapes(proto.graph.input) == {"input": ["batch size", 1, 5, 6]}
    assert shapes(proto.graph.output) == {"output": ["batch size", 2, 10, 12]}
    assert "0.weight" in {x.name for x in proto.graph.initializer}
    assert_runtimes_match(path, model.eval(), [normal(1, 1, 5, 6)], [normal(3, 1, 5, 6)])


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 4)
        self.rnn = nn.LSTM(4, 6, 2, dropout=0.5)

    def forward(self, tokens, hidden, scale=1):
        output, hidden = self.rnn(self.embedding(tokens), hidden)
        return output.log_softmax(-1) * scale, hidden, None


def test_nested_arguments_become_inputs_and_the_others_are_fixed(path):
    model, file = LanguageModel().eval(), io.BytesIO()
    args = tn.zeros(3, 1, dtype=tn.int64), (tn.zeros(2, 1, 6), tn.zeros(2, 1, 6))
    tn.onnx.export(model, args, file, kwargs={"scale": 2}, dynamic_axes={"tokens": [0]})
    path.write_bytes(file.getvalue())
    assert list(shapes(onnx.load(path).graph.input)) == ["tokens", "hidden_0", "hidden_1"]
    inputs = [np.arange(9).reshape(9, 1), normal(2, 1, 6), normal(2, 1, 6, seed=1)]
    assert_runtimes_match(path, lambda tokens, h, c: model(tokens, (h, c), 2), inputs)


def test_a_function_can_ask_whether_it_is_being_exported(path):
    answers = []

    def function(x):
        answers.append(tn.onnx.is_in_onnx_export())
        return x + 1

    tn.onnx.export(function, (tn.ones(1),), path)
    tn.trace(function, tn.ones(1))
    function(1)
    assert answers == [True, False, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opset_version": 9}, "from 10 to 23, got 9"),
        ({"opset_version": 17}, "BitwiseAnd of opset 18, but opset_version is 17"),
        ({"input_names": ["a", "b"]}, "expected 1 distinct input names"),
        ({"dynamic_axes": {"z": [0]}}, r"has 'z', but the inputs and outputs are \['x', "),
        ({"dynamic_axes": {"x": [1]}}, "it has 1 dimensions"),
        ({"export_params": False}, "always holds the weights"),
    ],
)
def test_bad_arguments_are_refused(options, message, path):
    with pytest.raises(tn.ArgumentError, match=message):
        tn.onnx.export(lambda x: x & 1, tn.arange(3), path, **options)
    assert not path.exists()
