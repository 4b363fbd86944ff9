"""Each kind of model is read from a frozen TensorFlow graph, and any other graph is refused."""

import random
import warnings

import numpy as np
import pytest

from tenon.core.errors import ModelFileError
from tenon.md import Potential, formats
from tenon.md.formats import graphdef
from tests.md.formats_cases import write_model_file
from tests.md.frozen_graph_cases import ANSWERS, NAMES, assert_close, content, evaluate, read_model
from tests.md.trained_cases import trained

pytestmark = pytest.mark.filterwarnings("ignore:.*(sel|set_davg_zero|slower)")


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_gives_deepmds_energies_and_forces(name):
    potential = Potential(read_model(name))
    tolerance = 1e-5 if "float32" in name else 1e-10
    for frame in ("open", "dense"):
        assert_close(evaluate(potential, frame), ANSWERS[f"{frame}/{name}"], tolerance)


@pytest.mark.parametrize("folder", ["", "shared/descriptors/"], ids=["kept", "shared"])
@pytest.mark.parametrize("name", ["attention", "stripped", "hybrid"])
def test_a_trained_graph_gives_deepmds_forces(name, folder):
    answers = np.load(trained(f"{folder}{name}.npz"))
    potential = Potential.load(trained(f"{folder}{name}.pb"))
    result = potential.evaluate(*(answers[f"triclinic/{key}"] for key in ("coord", "box", "types")))
    assert_close(result.force, answers["triclinic/force"])


def test_only_a_table_that_lacks_its_last_interval_warns():
    # The coarse step of 2 divides the second table's range, 8 to 16, but not the first's, 9 to 18.
    with pytest.warns(RuntimeWarning, match="lacks its last interval"):
        read_model("types-gate-compressed")
    with warnings.catch_warnings(action="error"):
        read_model("atten-v2-compressed")


def test_a_graph_whose_forces_are_not_the_gradient_is_refused():
    with pytest.raises(ModelFileError, match="se_atten_v2 from an early"):
        read_model("atten-v2-2.2.4")


def edited(name, node, change):
    graph = graphdef.parse(content(name))
    (found,) = (each for each in graph.node if each.name == node)
    change(found)
    return graph.SerializeToString()


def set_op(op):
    return lambda node: setattr(node, "op", op)


def transpose(node):
    graphdef.attribute(node, "adj_x").b ^= True


def swap_inputs(node):
    node.input[:2] = node.input[1], node.input[0]


@pytest.mark.parametrize(
    ("name", "node", "change"),
    [
        ("atten-smooth", "attention_layer_0/Softmax", set_op("Sigmoid")),
        ("atten-smooth", "attention_layer_0/MatMul", transpose),
        ("atten-smooth", "attention_layer_0/l2_normalize/Rsqrt", set_op("Sqrt")),
        ("atten-excluded", "attention_layer_0/truediv", set_op("Mul")),
        ("atten-v2-excluded", "Neg", set_op("Abs")),
        ("atten-v2-excluded", "filter_type_all/concat_1", swap_inputs),
        ("radial-excluded", "filter_type_1/Mean", set_op("Sum")),
        ("types-2.0.3", "one_hot", set_op("Fill")),
        ("zbl-no-bias", "PairTab", set_op("Other")),
    ],
)
def test_a_graph_that_computes_something_else_is_refused(name, node, change, tmp_path):
    with pytest.raises(ModelFileError, match=r"an unexpected node|an activation_function made of"):
        formats.read(write_model_file(tmp_path, edited(name, node, change)))


def test_an_empty_matrix_of_absurd_width_is_refused(tmp_path):
    def change(node):
        rows, columns = graphdef.attribute(node, "value").tensor.tensor_shape.dim
        rows.size, columns.size = 0, 1 << 40

    data = edited("atten-smooth", "type_embed_net/matrix_1", change)
    with pytest.raises(ModelFileError, match="type_embed_net/matrix_1"):
        formats.read(write_model_file(tmp_path, data))


def damage(graph, rng):
    """Rewires a node, changes its op, or gives a constant another shape."""
    nodes = [node for node in graph.node if "gradients" not in node.name]
    for node in rng.sample(nodes, 3):
        other = rng.choice(nodes)
        if node.op == "Const":
            sizes = graphdef.attribute(node, "value").tensor.tensor_shape.dim
            sizes.add(size=rng.choice([-1, 0, 2, 1 << 40]))
        elif node.input and rng.random() < 0.7:
            node.input[rng.randrange(len(node.input))] = other.name
        else:
            node.op = other.op


@pytest.mark.parametrize(
    "name", ["atten-v2-excluded", "types-gate", "hybrid-compressed", "zbl-atten"]
)
def test_a_damaged_graph_is_refused_or_read(name, tmp_path):
    rng = random.Random(0)
    data = content(name)
    with pytest.raises(ModelFileError, match=r"damaged|cut short"):
        formats.read(write_model_file(tmp_path, data[: len(data) // 2]))
    num_refused = 0
    for _ in range(12):
        damage(graph := graphdef.parse(data), rng)
        try:
            formats.read(write_model_file(tmp_path, graph.SerializeToString()))
        except ModelFileError:
            num_refused += 1
    assert num_refused
