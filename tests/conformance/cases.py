"""Turns the samples that ops declare in the op table into arguments for the conformance tests."""

import math
import re
import zlib

import numpy as np

import tenon as tn
from tenon import _runtime
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.samples import RandomTensor

OPS = {key: op for key, op in OP_TABLE.items() if op.options.get("samples")}
LAYOUTS = ("row-major", "channels-last", "transposed", "gaps", "reversed", "broadcast")

# Each of oneDNN's kernels, and the ops whose float32 samples must reach it. oneDNN may decline any
# call, so without these lists its leg of the suite could pass on the native kernels alone.
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
_TRANSPOSED_CONVOLUTIONS = ("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
_MAX_POOLS = ("max_pool1d", "max_pool2d", "max_pool3d", "adaptive_max_pool2d")
_AVG_POOLS = ("avg_pool1d", "avg_pool2d", "avg_pool3d", "adaptive_avg_pool2d")
ONEDNN_FORWARD = {
    **{name: (name,) for name in ("add", "relu", "relu6", "sigmoid", "tanh")},
    "conv": _CONVOLUTIONS,
    "conv_transpose": _TRANSPOSED_CONVOLUTIONS,
    "fused_conv": ("_fused_conv",),
    "fused_conv_transpose": ("_fused_conv_transpose",),
    "matmul": ("matmul", "_matmul"),
    "linear": ("linear", "_linear"),
    "fused_linear": ("_fused_linear",),
    "max_pool": _MAX_POOLS,
    "avg_pool": _AVG_POOLS,
    "softmax": ("softmax", "_softmax"),
    "batch_norm": ("batch_norm", "_batch_norm"),
    "batch_norm_training": ("batch_norm",),
}
ONEDNN_BACKWARD = {
    "conv": _TRANSPOSED_CONVOLUTIONS,
    "conv_transpose": _CONVOLUTIONS,
    "conv_weight_gradient": _CONVOLUTIONS + _TRANSPOSED_CONVOLUTIONS,
    "matmul": ("linear",),
    "max_pool_backward": _MAX_POOLS,
    "avg_pool_backward": _AVG_POOLS,
    "batch_norm_backward": ("batch_norm",),
}


def assert_onednn_ran(name, events, required):
    """Assert that oneDNN ran each kernel under which `required` lists the op `name`."""
    if not _runtime.kernel_names(_runtime.Backend.onednn):
        return
    # A profile adds the rank to a kernel's name, as in "conv2d", and drops the prefix "fused_".
    ran = {re.sub(r"\dd", "", event.op) for event in events if event.backend == "onednn"}
    expected = {kernel.removeprefix("fused_") for kernel, ops in required.items() if name in ops}
    reasons = {event.reason for event in events if event.reason}
    assert expected <= ran, f"oneDNN never ran {expected - ran}. It declined because {reasons}"


def ran_only_native(events):
    """Whether oneDNN took no op of a run, so that the native backend would only repeat the run."""
    return all(event.backend != "onednn" for event in events)


def map_leaves(value, leaf):
    """Apply `leaf` to every item of nested lists, tuples and dicts, and keep the nesting."""
    if isinstance(value, dict):
        return {key: map_leaves(item, leaf) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(
            map_leaves(item, leaf) for item in value
        )
    return leaf(value)


def leaves(value, of_type=object):
    """The items of nested lists, tuples and dicts that are instances of `of_type`."""
    found = []
    map_leaves(value, found.append)
    return [item for item in found if isinstance(item, of_type)]


def largest_numel(sample):
    """The number of elements of the sample's largest tensor."""
    tensors = leaves([sample.args, sample.kwargs], RandomTensor)
    return max((math.prod(tensor.shape) for tensor in tensors), default=0)


def sample_fits_dtype(sample, dtype):
    """Whether a sample can be run in `dtype`.

    A fractional argument needs floating data, unless the sample fixes some dtypes itself. A sample
    without data is run once, as float64.
    """
    numbers = leaves([sample.args, sample.kwargs], float)
    tensors = leaves([sample.args, sample.kwargs], RandomTensor)
    if any(tensor.dtype for tensor in tensors):
        return True
    if not any(tensor.role == "data" for tensor in tensors):
        return dtype is tn.float64
    return dtype.is_floating_point or all(n % 1 == 0 for n in numbers)


def _random_array(values, dtype, random):
    """A random array that meets the description `values`."""
    shape = values.shape
    if values.role == "mask":
        return np.asarray(random.random(shape) < 0.5)
    if values.role == "index":
        return np.asarray(random.integers(0, values.high, shape))
    if values.role == "distinct index":
        return np.resize(random.permutation(values.high), shape)
    dtype = values.dtype or dtype
    if dtype is tn.bool:
        array = random.random(shape) < (0.5 if values.low <= 0 else 1)
    elif dtype.is_floating_point:
        array = random.uniform(values.low, values.high, shape)
    else:
        low = math.ceil(max(values.low, 0) if dtype is tn.uint8 else values.low)
        high = min(math.ceil(values.high), tn.iinfo(dtype).max + 1)
        array = random.integers(low, max(high, low + 1), shape)
    return (np.sort(array) if values.role == "ascending" else np.asarray(array)).astype(dtype.numpy)


def sample_arrays(op, sample, dtype):
    """The sample's (args, kwargs), with a seeded NumPy array for each tensor."""
    random = np.random.default_rng([zlib.crc32(op.name.encode()), dtype.code])
    return map_leaves(
        (sample.args, sample.kwargs),
        lambda value: (
            _random_array(value, dtype, random) if isinstance(value, RandomTensor) else value
        ),
    )


def tensor_with_layout(array, layout):
    """A tensor with the values of `array`, in one of `LAYOUTS`.

    "broadcast" repeats the first slice, and so changes the values. "gaps" puts 77 between the
    elements, which shows in the result of a kernel that ignores strides.
    """
    if array.ndim == 0 or layout == "row-major":
        return tn.tensor(array)
    if layout == "channels-last":
        return tn.tensor(array).to_onednn()
    if layout == "transposed":
        return tn.tensor(array.T).T
    if layout == "reversed":
        reverse_end_axes = np.s_[::-1, ..., ::-1] if array.ndim > 1 else np.s_[::-1]
        return tn.tensor(array[reverse_end_axes])[reverse_end_axes]
    if layout == "broadcast":
        return tn.tensor(array[:1]).expand(array.shape)
    wide = np.full((*array.shape[:-1], 2 * array.shape[-1] + 1), 77).astype(array.dtype)
    wide[..., 1::2] = array
    return tn.tensor(wide)[..., 1::2]


def arrays_to_tensors(arguments, layout="row-major"):
    """Replace each NumPy array in nested arguments with a tensor in `layout`."""
    return map_leaves(
        arguments, lambda x: tensor_with_layout(x, layout) if isinstance(x, np.ndarray) else x
    )


def to_wide_array(x):
    """The values of a tensor, as a NumPy array of float64 or int64."""
    return x.detach().numpy().astype(np.float64 if x.is_floating_point() else np.int64)
