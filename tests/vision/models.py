"""Helpers that write model folders and point a subprocess at a local mock of the hub."""

import contextlib
import json
import os
import socket

import tenon as tn

LABELS = ["ant", "bee", "cat", "dog", "eel", "fox"]


def write_model(folder, **changes):
    """Save a small MobileNetV2 with random weights, and return it."""
    config = {
        "architecture": "mobilenet_v2",
        "num_classes": len(LABELS),
        "label_names": LABELS,
        "pretrained_cfg": {"input_size": [3, 32, 32], "crop_pct": 1.0},
    } | changes
    model = tn.vision.mobilenet_v2(num_classes=config["num_classes"])
    folder.mkdir(exist_ok=True)
    tn.save(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return model


def hub_at(port, cache):
    """Environment variables that point the hub client at a local port and a private cache."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("HF_", "HUGGING")) and not name.lower().endswith("_proxy")
    }
    return inherited | {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(cache)}


@contextlib.contextmanager
def unreachable_hub(cache):
    """Yield an environment whose hub is a local port that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield hub_at(closed.getsockname()[1], cache)
