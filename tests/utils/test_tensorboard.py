import struct

import pytest

import tenon as tn
from tests.needs import unavailable


def read_values(path, event_type):
    """The logged values of a TFRecord file, whose records are a length, data and two checksums."""
    data, values = path.read_bytes(), {}
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event = event_type.FromString(data[12 : 12 + length])
        values |= {value.tag: value for value in event.summary.value}
        data = data[16 + length :]
    return values


def test_tensors_are_logged(tmp_path):
    try:
        from tensorboardX.proto.event_pb2 import Event
    except ImportError:
        unavailable("tensorboardX is not installed")
    from tenon.utils.tensorboard import SummaryWriter

    weights = tn.arange(4.0, requires_grad=True)
    with SummaryWriter(log_dir=str(tmp_path)) as writer:
        writer.add_scalar("loss", weights.sum().bfloat16(), 7)
        writer.add_histogram("weights", values=weights)
        writer.add_image("image", tn.rand(3, 4, 5))
        with pytest.raises(tn.TenonError, match="cannot log a graph"):
            writer.add_graph(tn.nn.ReLU(), weights)
    values = read_values(next(tmp_path.iterdir()), Event)
    assert (values["loss"].simple_value, values["weights"].histo.max) == (6, 3)
    assert (values["image"].image.height, values["image"].image.width) == (4, 5)
