"""The fuzzer's targets, with a module for each family of readers."""

from tools.fuzz.targets import (
    checkpoints,
    inputs,
    onnx_models,
    paddle_models,
    potentials,
    tenon_models,
    training,
)

_FAMILIES = tenon_models, checkpoints, onnx_models, paddle_models, potentials, training, inputs


def targets(folder):
    """Write the unmodified files in `folder`, and yield every target."""
    for family in _FAMILIES:
        subfolder = folder / family.__name__.rpartition(".")[2]
        subfolder.mkdir()
        yield from family.targets(subfolder)
