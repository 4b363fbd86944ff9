"""Makes the quantised ONNX files of the benchmarks, with ONNX Runtime's quantisers.

`python -m benchmarks.quantized_models NAME` writes `NAME.onnx` to the benchmarks' folder. A name
is a network and a format, such as `resnet50-qdq`, `mobilenet_v2-qoperator` or `minilm-4bit`.
"""

import fcntl
import logging
import subprocess
import sys
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import decoders
from benchmarks.engines import FOLDER

MINILM = "Xenova/all-MiniLM-L6-v2"
_MINILM_FILES = {"minilm-float32": "onnx/model.onnx", "minilm-int8": "onnx/model_quantized.onnx"}
_TRAINED_WEIGHTS = {
    "resnet50": "timm/resnet50.a1_in1k",
    "mobilenet_v2": "timm/mobilenetv2_100.ra_in1k",
}
_CALIBRATION_PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg")
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def download(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def model_file(name: str) -> str:
    """The path of a model. A child process makes it, to keep the quantisers out of this one."""
    if name in _MINILM_FILES:
        return download(MINILM, _MINILM_FILES[name])
    if name == "smollm2-float32":
        return decoders.model_path()
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        subprocess.run([sys.executable, "-m", __spec__.name, name], check=True)
    return str(path)


def photo(name: str) -> dict[str, np.ndarray]:
    """Load a sample photo of scikit-image, and preprocess it for an ImageNet classifier."""
    from PIL import Image

    image = Image.open(str(files("skimage") / "data" / name)).convert("RGB").resize((224, 224))
    pixels = (np.asarray(image) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
    return {"x": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)}


def _rename_mobilenet(weights: dict[str, Any], model: Any) -> dict[str, Any]:
    """timm's MobileNetV2 has torchvision's layers, in the same order, under other names."""
    blocks = sorted({key.rsplit(".", 2)[0] for key in weights if key.startswith("blocks.")})
    layers = ["conv_stem", "bn1"]
    layers += [f"{blocks[0]}.{layer}" for layer in ("conv_dw", "bn1", "conv_pw", "bn2")]
    for block in blocks[1:]:
        names = "conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3"
        layers += [f"{block}.{name}" for name in names]
    layers += ["conv_head", "bn2", "classifier"]
    own_layers = [name for name, module in model.named_modules() if hasattr(module, "weight")]
    renamed = dict(zip(layers, own_layers, strict=True))
    parts = {key: key.rpartition(".") for key in weights}
    return {f"{renamed[layer]}.{field}": weights[key] for key, (layer, _, field) in parts.items()}


def _export_classifier(network: str, path: Path) -> None:
    import torch
    from safetensors.torch import load_file

    from benchmarks import torch_networks

    model = getattr(torch_networks, network)().eval()
    weights = load_file(download(_TRAINED_WEIGHTS[network], "model.safetensors"))
    model.load_state_dict(weights if network == "resnet50" else _rename_mobilenet(weights, model))
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), path, input_names=["x"], dynamo=False)


def _quantize_classifier(source: str, path: Path, file_format: str) -> None:
    """Unsigned activations, and signed weights with a scale for each channel."""
    from onnxruntime import quantization

    class Photos(quantization.CalibrationDataReader):
        inputs = map(photo, _CALIBRATION_PHOTOS)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.inputs, None)

    formats = {"qdq": quantization.QuantFormat.QDQ, "qoperator": quantization.QuantFormat.QOperator}
    quantization.quant_pre_process(source, path, skip_symbolic_shape=True)
    quantization.quantize_static(
        path,
        path,
        Photos(),
        formats[file_format],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def _quantize_to_4_bits(source: str, path: Path) -> None:
    """Symmetric blocks of 32, at the accuracy level that lets an engine round its activations."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(source, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def _make(name: str, path: Path) -> None:
    network, _, variant = name.partition("-")
    if variant == "float32":
        _export_classifier(network, path)
    elif variant == "4bit":
        _quantize_to_4_bits(model_file(f"{network}-float32"), path)
    else:
        _quantize_classifier(model_file(f"{network}-float32"), path, variant)


def main(name: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    FOLDER.mkdir(parents=True, exist_ok=True)
    path, partial = FOLDER / f"{name}.onnx", FOLDER / f"{name}.partial.onnx"
    # Every entrant of a row asks for the file at the same time.
    with (FOLDER / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            _make(name, partial)
            partial.replace(path)


if __name__ == "__main__":
    main(sys.argv[1])
