"""Programs that use other projects' packages as their manuals describe. None of them knows Tenon.

`python -m benchmarks.programs NAME COUNT OUTPUT` processes COUNT inputs of different sizes, and
saves the results in an `.npz` file. The packages are in `build/apps`, which `make apps` installs.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

PACKAGES = Path(__file__).resolve().parents[1] / "build" / "apps"
SENTENCES = [
    "A tenon fits into a mortise.",
    "The joint has held timber frames together for many centuries.",
    "Glue is optional.",
    "Cut the cheeks first and then the shoulders.",
    "A wedge or a peg locks it.",
    "Oak shrinks across the grain as it dries.",
    "Mark both pieces from the same face.",
]
Results = dict[str, np.ndarray]


def lines(number: int) -> list[str]:
    """The text of an input. Most inputs have another length than those before them."""
    return [SENTENCES[(number + line) % len(SENTENCES)] for line in range(2 + number % 5)]


def page(number: int) -> np.ndarray:
    from PIL import Image, ImageDraw, ImageFont

    page = Image.new("RGB", (780 + 40 * number, 740), "white")
    font = ImageFont.load_default(24)
    for row, line in enumerate(lines(number)):
        ImageDraw.Draw(page).text((30, 40 + 90 * row), line, "black", font)
    return np.asarray(page)


def read_pages(package: str, count: int) -> Results:
    engine = importlib.import_module(package).RapidOCR()
    found = [line for number in range(count) for line in engine(page(number))[0]]
    boxes, texts, scores = map(np.array, zip(*found, strict=True))
    return {"boxes": boxes, "texts": texts, "scores": scores}


def embed_sentences(count: int) -> Results:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, cache_dir=str(PACKAGES.with_name("fastembed")))
    vectors = [x for number in range(count) for x in model.embed(lines(number) * 8)]
    return {"vectors": np.array(vectors)}


def speak(count: int) -> Results:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    files = (hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    voice = PiperVoice.load(*files)
    # With no noise, every engine speaks the same sound for the same time.
    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    texts = (" ".join(lines(number)[:2]) for number in range(count))
    chunks = [chunk for text in texts for chunk in voice.synthesize(text, config)]
    return {"sound": np.concatenate([chunk.audio_float_array for chunk in chunks])}


PROGRAMS: dict[str, Callable[[int], Results]] = {
    "rapidocr-paddle": functools.partial(read_pages, "rapidocr_paddle"),
    "RapidOCR": functools.partial(read_pages, "rapidocr_onnxruntime"),
    "fastembed": embed_sentences,
    "Piper": speak,
}

if __name__ == "__main__":
    sys.path.insert(0, str(PACKAGES))
    program, count, output = sys.argv[1:]
    np.savez(output, **PROGRAMS[program](int(count)))
