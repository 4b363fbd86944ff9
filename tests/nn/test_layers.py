import numpy as np
import pytest
import torch

import tenon as tn
from tenon import nn
from tests.nn.peer import assert_agree, assert_close, build_pair, integers, normal

MATRIX, SEQUENCES, IMAGES, VOLUMES = (5, 4), (2, 4, 9), (2, 4, 7, 8), (2, 4, 5, 6, 5)
BY_RANK = {1: SEQUENCES, 2: IMAGES, 3: VOLUMES}


def case(name, shape, *args, **kwargs):
    label = ",".join([*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())])
    return pytest.param(name, args, kwargs, shape, id=f"{name}({label})-{len(shape)}d")


def each_rank(name, *args, **kwargs):
    return [case(f"{name}{rank}d", shape, *args, **kwargs) for rank, shape in BY_RANK.items()]


DEFAULT_ACTIVATIONS = (
    "ReLU ReLU6 Sigmoid LogSigmoid Tanh GELU SiLU SELU ELU Mish LeakyReLU Softplus PReLU GLU"
)
LAYERS = [
    case("Linear", SEQUENCES, 9, 3),
    case("Linear", (4,), 4, 3, bias=False),
    *each_rank("Conv", 4, 6, 3),
    *each_rank("Conv", 4, 6, 2, stride=2, padding=1, dilation=2, groups=2, bias=False),
    *each_rank("Conv", 4, 3, 4, padding="same"),
    *each_rank("Conv", 4, 3, 3, padding=1, padding_mode="reflect"),
    case("Conv2d", IMAGES, 4, 3, (2, 3), padding="same", dilation=(3, 2), padding_mode="circular"),
    case("Conv2d", IMAGES, 4, 3, 3, padding=(2, 1), padding_mode="replicate"),
    case("Conv2d", IMAGES, 4, 3, 3, stride=2, padding="valid"),
    case("Conv2d", IMAGES[1:], 4, 3, 3),
    *each_rank("ConvTranspose", 4, 3, 2),
    *each_rank("ConvTranspose", 4, 6, 3, 2, 1, 1, 2, False, 2),
    *each_rank("BatchNorm", 4),
    case("BatchNorm1d", MATRIX, 4, eps=0.1, momentum=0.3, affine=False),
    case("BatchNorm2d", IMAGES, 4, momentum=None),
    case("BatchNorm2d", IMAGES, 4, track_running_stats=False),
    case("BatchNorm2d", IMAGES, 4, bias=False),
    *each_rank("InstanceNorm", 4),
    case("InstanceNorm2d", IMAGES, 4, affine=True, track_running_stats=True),
    case("InstanceNorm2d", IMAGES[1:], 4, affine=True),
    case("GroupNorm", IMAGES, 2, 4),
    case("GroupNorm", SEQUENCES, 4, 4, eps=0.1, affine=False),
    case("LayerNorm", SEQUENCES, 9),
    case("LayerNorm", IMAGES, (7, 8), bias=False),
    case("LayerNorm", MATRIX, [4], eps=0.1, elementwise_affine=False),
    case("RMSNorm", SEQUENCES, 9),
    case("RMSNorm", IMAGES, (7, 8), eps=0.1, elementwise_affine=False),
    *each_rank("MaxPool", 2),
    *each_rank("MaxPool", 3, 2, 1, 2, True, True),
    *each_rank("AvgPool", 2),
    *each_rank("AvgPool", 3, 2, 1, True, False),
    *each_rank("AdaptiveAvgPool", 3),
    *each_rank("AdaptiveMaxPool", 3, return_indices=True),
    case("AdaptiveAvgPool2d", IMAGES, (None, 1)),
    *each_rank("ZeroPad", 1),
    *each_rank("ConstantPad", 2, 0.5),
    *each_rank("ReflectionPad", 2),
    *each_rank("ReplicationPad", 2),
    *each_rank("CircularPad", 2),
    case("ZeroPad2d", IMAGES, (1, 0, 2, 3)),
    *(case(name, MATRIX) for name in DEFAULT_ACTIVATIONS.split()),
    *(case(name, MATRIX) for name in ("Hardtanh", "Hardswish")),
    case("GELU", MATRIX, "tanh"),
    case("LeakyReLU", MATRIX, 0.2),
    case("ELU", MATRIX, 0.5),
    case("Softplus", MATRIX, 2.0, 5.0),
    case("Hardtanh", MATRIX, -0.5, 2.0),
    case("PReLU", IMAGES, 4),
    case("GLU", IMAGES, 1),
    case("Softmax", SEQUENCES, -1),
    case("LogSoftmax", SEQUENCES, 1),
    case("Softmax", SEQUENCES),
    case("LogSoftmax", IMAGES),
    case("Identity", MATRIX, 64, eps=1),
    case("Flatten", IMAGES),
    case("Flatten", IMAGES, 0, 2),
    case("Unflatten", SEQUENCES, 2, (3, -1)),
    case("PixelShuffle", IMAGES, 2),
    case("Upsample", IMAGES, scale_factor=2),
    case("Upsample", IMAGES, (5, 11), mode="bilinear", align_corners=True),
    case("Upsample", SEQUENCES, scale_factor=1.5, mode="linear"),
    case("Upsample", IMAGES, scale_factor=1.3, mode="bilinear", recompute_scale_factor=True),
    case("UpsamplingNearest2d", IMAGES, scale_factor=2),
    case("UpsamplingBilinear2d", IMAGES, (5, 11)),
    case("PixelUnshuffle", (2, 3, 4, 6), 2),
    case("Unfold", IMAGES, 3, padding=1, stride=2),
    case("Unfold", IMAGES[1:], (2, 3), dilation=2),
    case("Fold", SEQUENCES, (4, 4), 2),
    case("Fold", SEQUENCES[1:], (4, 4), 2, padding=1, stride=2),
    case("AvgPool2d", IMAGES, 3, 2, 1, True, True, 5),
    case("AvgPool2d", IMAGES, 3, 2, 1, True, False, 5),
    case("LocalResponseNorm", IMAGES, 3, alpha=0.1),
    case("SyncBatchNorm", SEQUENCES, 4),
    case("CELU", MATRIX, 0.5),
    case("Threshold", MATRIX, 0.5, -2.0),
    case("Softsign", MATRIX),
]


@pytest.mark.filterwarnings("ignore:Implicit dimension", "ignore:Using padding='same'")
@pytest.mark.parametrize(("name", "args", "kwargs", "shape"), LAYERS)
def test_a_layer_matches_pytorch_in_train_and_eval_mode(name, args, kwargs, shape):
    ours, theirs = build_pair(lambda nn: getattr(nn, name)(*args, **kwargs))
    for seed, training in enumerate([True, True, False]):
        assert_agree(ours.train(training), theirs.train(training), 3 * normal(*shape, seed=seed))


def test_hardsigmoid_matches_pytorch():
    # PyTorch's gradient holds 1/6 as a float32, whatever the dtype.
    assert_agree(nn.Hardsigmoid(), torch.nn.Hardsigmoid(), 3 * normal(*MATRIX), tolerance=2**-24)


@pytest.mark.parametrize("pack", [False, True])
def test_a_float32_network_matches_pytorch(pack):
    def build(nn):
        stem = [nn.Conv2d(4, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU6(inplace=True)]
        head = [nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3)]
        return nn.Sequential(*stem, nn.Conv2d(16, 16, 3, padding=1, groups=16), *head)

    ours, theirs = (model.float() for model in build_pair(build))
    ours = ours.to_onednn() if pack else ours
    assert_agree(ours, theirs, normal(*IMAGES).astype(np.float32), tolerance=1e-4)


@pytest.mark.parametrize(
    "name", ["ReLU", "ReLU6", "SiLU", "ELU", "SELU", "Mish", "LeakyReLU", "Hardtanh", "Hardswish"]
)
def test_an_in_place_activation_writes_its_input(name):
    x = tn.tensor(3 * normal(*MATRIX))
    assert getattr(nn, name)(inplace=True)(x) is x
    assert_close(x, getattr(torch.nn, name)()(torch.tensor(3 * normal(*MATRIX))))


@pytest.mark.parametrize("padding_idx", [None, 1, -1])
def test_embedding_matches_pytorch(padding_idx):
    assert_agree(*build_pair(lambda nn: nn.Embedding(4, 3, padding_idx)), integers(5, 6, below=4))


def test_the_padding_row_starts_at_zero():
    assert (nn.Embedding(3, 4, padding_idx=-2).weight == 0).all(1).tolist() == [False, True, False]


def test_a_pretrained_embedding_is_frozen():
    layer = nn.Embedding.from_pretrained(tn.tensor([[1.0, 2.0], [3.0, 4.0]]))
    assert layer(tn.tensor([1])).tolist() == [[3.0, 4.0]]
    assert (layer.embedding_dim, layer.weight.requires_grad) == (2, False)


@pytest.mark.parametrize("rank", BY_RANK)
def test_unpooling_matches_pytorch(rank):
    def pool_and_unpool(nn):
        pool = getattr(nn, f"MaxPool{rank}d")(2, return_indices=True)
        unpool = getattr(nn, f"MaxUnpool{rank}d")(2)
        return lambda x: (unpool(*pool(x[..., :4])), unpool(*pool(x), output_size=x.shape))

    assert_agree(pool_and_unpool(nn), pool_and_unpool(torch.nn), normal(*[2] * (rank + 1), 5))


@pytest.mark.parametrize("size", [(19, 23), (2, 3, 21, 22)])
def test_a_transposed_convolution_takes_an_output_size(size):
    pair = build_pair(lambda nn: nn.ConvTranspose2d(4, 3, 3, stride=3, padding=1))
    assert_agree(*pair, normal(*IMAGES), output_size=size)


def test_a_convolution_follows_changed_settings():
    pair = build_pair(lambda nn: nn.Conv2d(4, 3, 3, stride=2, padding=1))
    for layer in pair:
        layer.stride, layer.padding, layer.dilation = (1, 1), (2, 2), (2, 2)
    assert_agree(*pair, normal(*IMAGES))


def test_batch_norm_can_stop_tracking_and_reset_its_statistics():
    pair = build_pair(lambda nn: nn.BatchNorm1d(4))
    assert_agree(*pair, normal(*MATRIX))
    for layer in pair:
        layer.track_running_stats = False
    assert_agree(*pair, normal(*SEQUENCES))
    for layer in pair:
        layer.track_running_stats = True
        layer.reset_running_stats()
    assert_agree(*pair, normal(*SEQUENCES))


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_dropout_zeroes_a_fraction_p_and_only_in_training(rank):
    layer = getattr(nn, f"Dropout{rank}d" if rank else "Dropout")(0.75)
    x = tn.ones(100, 100, *[2] * rank)
    channels = layer(x).numpy().reshape(10000, -1)
    assert set(np.unique(channels)) == {0, 4}
    assert (channels == channels[:, :1]).all()
    assert (channels == 0).mean() == pytest.approx(0.75, abs=0.02)
    assert (layer.eval()(x) == 1).all()


@pytest.mark.parametrize(
    ("build", "text"),
    [
        (lambda: nn.Linear(-1, 2), "Linear: in_features is -1"),
        (lambda: nn.Linear(2, 2.5), "Linear: out_features is 2.5"),
        (lambda: nn.Linear(2, 2, device="cuda"), "no device 'cuda'"),
        (lambda: nn.Conv2d(4, 5, 3, groups=2), "Conv2d: out_channels is 5.*multiple of 2"),
        (lambda: nn.Conv2d(4, 4, (3, 3, 3)), "kernel_size is"),
        (lambda: nn.Conv2d(4, 4, 3, 2, "same"), "needs a stride of 1"),
        (lambda: nn.Conv2d(4, 4, 3, padding="full"), "'same', 'valid'"),
        (lambda: nn.Conv2d(4, 4, 3, padding_mode="wrap"), "padding_mode is 'wrap'"),
        (lambda: nn.GroupNorm(3, 4), "num_channels is 4"),
        (lambda: nn.Dropout(1.5), "Dropout: p is 1.5"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), "padding_idx is 3"),
        (lambda: nn.ZeroPad2d((1, 2)), "or 4 of them"),
        (lambda: nn.Hardtanh(1, -1), "min_val is 1"),
        (lambda: nn.Upsample(), "size or scale_factor"),
        (lambda: nn.ConvTranspose1d(1, 1, 2, 2)(tn.ones(1, 1, 3), [9]), r"from \(6,\) to \(7,\)"),
        (lambda: nn.BatchNorm2d(4)(tn.ones(SEQUENCES)), "BatchNorm2d.*with 4 dimensions"),
        (lambda: nn.BatchNorm2d(4)([1.0]), "expected a tensor"),
        (lambda: nn.InstanceNorm1d(4)(tn.ones(IMAGES)), "2 or 3 dimensions"),
    ],
)
def test_invalid_use_raises_a_clear_error(build, text):
    with pytest.raises(tn.TenonError, match=text):
        build()


def test_a_refused_batch_is_not_counted():
    layer = nn.BatchNorm1d(3)
    with pytest.raises(tn.ShapeError):
        layer(tn.ones(MATRIX))
    assert layer.num_batches_tracked.item() == 0


def test_a_layer_is_built_in_the_given_dtype():
    state = nn.BatchNorm1d(3, dtype=tn.float64, device="cpu").state_dict()
    assert [x.dtype for x in state.values()] == [tn.float64] * 4 + [tn.int64]


@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_norm_without_a_counter_updates_its_statistics_as_pytorch_does(momentum):
    def running_mean(library):
        layer = library.nn.BatchNorm1d(2, momentum=momentum)
        layer.num_batches_tracked = None
        layer(library.tensor([[1.0, 2.0], [3.0, 6.0]]))
        return layer.running_mean.tolist()

    assert running_mean(tn) == pytest.approx(running_mean(torch))
