"""Fine-tune an ONNX text encoder to sort sentences into classes, and export it as a .tenon file."""

import argparse
import json
import random
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import tenon as tn
from tenon import nn

try:
    from huggingface_hub import hf_hub_download
    from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation
except ImportError as error:
    raise SystemExit(f'{error}. Run `pip install ".[examples]"` in the checkout.') from None

# Made-up messages to a shop, model-labelled, for a run without data.
SAMPLES = {
    "billing": [
        "I was charged twice this month.",
        "Please send me the invoice for my order.",
        "My card was declined at the checkout.",
        "When will I get my refund?",
        "The price on the receipt is too high.",
    ],
    "delivery": [
        "My parcel has not arrived yet.",
        "The courier left the box at the wrong house.",
        "Can you ship it to my office?",
        "The tracking page says that it is still in transit.",
        "How long does delivery to Spain take?",
    ],
}
MAX_TOKENS = 128


class Classifier(nn.Module):
    """A linear layer on the mean of the encoder's token embeddings."""

    def __init__(self, encoder: nn.Module, classes: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(encoder.outputs["last_hidden_state"].shape[-1], classes)

    def forward(self, ids: tn.Tensor, mask: tn.Tensor) -> tn.Tensor:
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": tn.zeros_like(ids)}
        tokens = self.encoder(**{name: given[name] for name in self.encoder.inputs})
        weights = mask.unsqueeze(-1).float()
        return self.head((tokens * weights).sum(1) / weights.sum(1))


def model_file(model: str, name: str) -> Path:
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def read_classes(folder: Path) -> dict[str, list[str]]:
    classes = {}
    for path in sorted(folder.glob("[!.]*.[tT][xX][tT]")):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        classes[path.stem] = [line.strip() for line in lines if line.strip()]
    if len(classes) < 2 or not all(classes.values()):
        sys.exit(f"{folder} needs a .txt file of sentences for each of two or more classes.")
    return classes


def encode_batch(
    tokenizer: CompiledTokenizer, items: Sequence[tuple[str, int]]
) -> list[np.ndarray]:
    """Return the token ids, the attention mask and the labels."""
    encodings = tokenizer.encode_batch([text for text, _ in items])
    ids, mask = [x.ids for x in encodings], [x.attention_mask for x in encodings]
    return [np.array(x, np.int64) for x in (ids, mask, [label for _, label in items])]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    help = "This folder has billing.txt, delivery.txt and so on, with a sentence on each line."
    parser.add_argument("texts", type=Path, nargs="?", help=help)
    help = "Use this hub model or folder, which has onnx/model.onnx and tokenizer.json."
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help=help)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--out", type=Path, default=Path("runs/finetune_onnx"))
    options = parser.parse_args(argv)
    if min(options.epochs, options.batch_size) <= 0:
        parser.error("--epochs and --batch-size must be positive")

    random.seed(0)
    tn.manual_seed(0)
    classes = read_classes(options.texts) if options.texts else SAMPLES
    training, held_out = [], []
    for label, texts in enumerate(classes.values()):
        items = [(text, label) for text in random.sample(texts, len(texts))]
        held_out += items[: len(items) // 5]
        training += items[len(items) // 5 :]
    tokenizer = Tokenizer.from_file(model_file(options.model, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = Padding(), Truncation(max_length=MAX_TOKENS)
    compiled = tokenizer.compile()
    options.out.mkdir(parents=True, exist_ok=True)

    encoder = tn.onnx.load(model_file(options.model, "onnx/model.onnx"), ["last_hidden_state"])
    for name, weight in encoder.named_parameters():
        weight.requires_grad_("embeddings" not in name)
    model = Classifier(encoder, len(classes))
    trainable = [weight for weight in encoder.parameters() if weight.requires_grad]
    optimizer = tn.optim.AdamW(
        [{"params": trainable, "lr": 2e-5}, {"params": model.head.parameters(), "lr": 1e-2}]
    )
    for epoch in range(1, options.epochs + 1):
        random.shuffle(training)
        total = 0.0
        for start in range(0, len(training), options.batch_size):
            batch = encode_batch(compiled, training[start : start + options.batch_size])
            ids, mask, labels = map(tn.asarray, batch)
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(ids, mask), labels)
            loss.backward()
            optimizer.step()
            total += loss.item() * len(labels)
        print(f"epoch {epoch}: loss {total / len(training):.3f}")

    path, tokens = options.out / "model.tenon", tn.Spec(("batch", "length"), tn.int64)
    tn.export(model.eval(), path, {"input_ids": tokens, "attention_mask": tokens}, ["logits"])
    (options.out / "labels.json").write_text(json.dumps(list(classes)))
    tokenizer.save(str(options.out / "tokenizer.json"))
    print(f"Wrote {path}, with labels.json and tokenizer.json.")

    predictor, right = tn.inference.Predictor(path), 0
    for item in held_out:
        ids, mask, (label,) = encode_batch(compiled, [item])
        right += (
            predictor.run({"input_ids": ids, "attention_mask": mask})["logits"].argmax() == label
        )
    if held_out:
        print(f"It gets {right} of {len(held_out)} held-out sentences right.")


if __name__ == "__main__":
    try:
        main()
    except UnicodeDecodeError as error:
        sys.exit(f"A file is not in UTF-8 ({error}). Save it as UTF-8.")
    except (tn.TenonError, OSError) as error:
        sys.exit(str(error))
