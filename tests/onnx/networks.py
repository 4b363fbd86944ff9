"""Networks that PyTorch exports for the tests."""

import warnings

import torch
from torch import nn

from benchmarks.torch_networks import InvertedResidual, ResidualBlock


class _EncoderBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        batch, length, width = x.shape
        qkv = self.qkv(self.norm1(x)).reshape(batch, length, 3, self.heads, width // self.heads)
        attended = nn.functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4).unbind())
        x = x + self.proj(attended.transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp(self.norm2(x))


class VisionTransformer(nn.Module):
    """Its position embeddings are resized to the image, so that it takes any size."""

    def __init__(self, width=96, depth=3, heads=3, classes=10):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, width, 14, 14))
        self.blocks = nn.Sequential(*(_EncoderBlock(width, heads) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width, 1e-6), nn.Linear(width, classes)

    def forward(self, image):
        x = self.patches(image)
        x = x + nn.functional.interpolate(self.positions, x.shape[2:], mode="bicubic")
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x.flatten(2).transpose(1, 2)], 1)
        return self.head(self.norm(self.blocks(x))[:, 0])


def drop_repeated_blocks(module):
    """Remove the blocks that keep their input's shape, except the first of them."""
    found = []

    def record(block, inputs, output):
        if inputs[0].shape == output.shape:
            found.append(block)

    blocks = [x for x in module.modules() if isinstance(x, ResidualBlock | InvertedResidual)]
    hooks = [block.register_forward_hook(record) for block in blocks]
    with torch.no_grad():
        module(torch.zeros(2, 3, 64, 64))
    for hook in hooks:
        hook.remove()
    for parent in list(module.modules()):
        for name, child in list(parent.named_children()):
            if child in found[1:]:
                setattr(parent, name, nn.Identity())


def export(module, path, dynamo, example, axes, name="x"):
    """`axes` names the dynamic dimensions of the one input."""
    shapes = ({axis: torch.export.Dim.DYNAMIC for axis in axes},)
    options = {"dynamic_shapes": shapes} if dynamo else {"dynamic_axes": {name: axes}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            (example,),
            str(path),
            input_names=[name],
            output_names=["y"],
            dynamo=dynamo,
            verbose=False,
            **options,
        )
    return path
