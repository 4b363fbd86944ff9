"""Turn sentences into embeddings with an ONNX encoder, and find those nearest to a query."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import tenon as tn

try:
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer, Truncation
except ImportError as error:
    raise SystemExit(f'{error}. Run `pip install ".[examples]"` in the checkout.') from None

MODEL = "Xenova/all-MiniLM-L6-v2"
# MODEL has only the ONNX file. The repository that it was exported from has the pooling settings.
ORIGINAL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The train to the airport leaves every ten minutes.",
    "Knead the dough until it is smooth, and let it rise.",
    "A kitten is asleep on the sofa.",
    "The central bank raised interest rates again.",
    "Heavy rain is expected along the coast tonight.",
]
BATCH = 32


def model_file(model: str, name: str) -> str:
    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)


def read_model_text(model: str, name: str) -> str:
    return Path(model_file(model, name)).read_text(encoding="utf-8")


class Embedder:
    """Embeds sentences. `settings` is the model that has Sentence Transformers' config files."""

    def __init__(self, model: str, settings: str) -> None:
        pooling = json.loads(read_model_text(settings, "1_Pooling/config.json"))
        self.modes = [name for name, value in pooling.items() if value is True and "mode" in name]
        if self.modes not in (["pooling_mode_mean_tokens"], ["pooling_mode_cls_token"]):
            sys.exit(f"{settings} pools by {self.modes}. Use a mean, or the first token.")
        max_tokens = json.loads(read_model_text(settings, "sentence_bert_config.json"))[
            "max_seq_length"
        ]
        tokenizer = Tokenizer.from_file(model_file(model, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(max_length=max_tokens)
        self.tokenizer = tokenizer.compile()
        self.predictor = tn.inference.Predictor(model_file(model, "onnx/model.onnx"))

    def _batch(self, texts: Sequence[str]) -> np.ndarray:
        encodings = self.tokenizer.encode_batch(texts)
        inputs = {
            "input_ids": np.array([x.ids for x in encodings], np.int64),
            "attention_mask": np.array([x.attention_mask for x in encodings], np.int64),
            "token_type_ids": np.array([x.type_ids for x in encodings], np.int64),
        }
        tokens, *_ = self.predictor.run({n: inputs[n] for n in self.predictor.inputs}).values()
        if self.modes == ["pooling_mode_cls_token"]:
            return tokens[:, 0]
        return tokens.mean(1, where=inputs["attention_mask"][..., None] == 1)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text, so that a dot product is a cosine similarity."""
        starts = range(0, len(texts), BATCH)
        rows = np.concatenate([self._batch(texts[start : start + BATCH]) for start in starts])
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("--sentences", type=Path, help="Search the lines of this UTF-8 file.")
    parser.add_argument("--model", default=MODEL, help="Use this hub model or folder.")
    parser.add_argument("--settings", help="Take 1_Pooling/config.json from this other model.")
    options = parser.parse_args(argv)

    sentences = SENTENCES
    if options.sentences:
        lines = options.sentences.read_text(encoding="utf-8-sig").splitlines()
        sentences = [line.strip() for line in lines if line.strip()]
        if not sentences:
            sys.exit(f"{options.sentences} is empty. Write one sentence on each line.")
    settings = options.settings or (ORIGINAL if options.model == MODEL else options.model)
    embed = Embedder(options.model, settings)
    cosines = embed(sentences) @ embed([options.query])[0]
    print(f"Nearest to {options.query!r}:")
    for index in np.argsort(-cosines)[:3]:
        print(f"{cosines[index]:6.3f}  {sentences[index]!r}")


if __name__ == "__main__":
    try:
        main()
    except UnicodeDecodeError as error:
        sys.exit(f"A file is not in UTF-8 ({error}). Save it as UTF-8.")
    except (tn.TenonError, OSError) as error:
        sys.exit(str(error))
