import json

import numpy as np
import pytest
from tokenizers import Tokenizer

from examples import finetune_onnx
from tests.capi.runner import run_from_c
from tests.onnx.peer import from_hub


def test_the_exported_classifier_sorts_new_sentences_from_c(tmp_path, capsys):
    from_hub("onnx/model.onnx")
    for name, lines in finetune_onnx.SAMPLES.items():
        (tmp_path / f"{name}.TXT").write_text("\n".join(lines))
    out = tmp_path / "model"
    finetune_onnx.main([str(tmp_path), "--epochs", "3", "--out", str(out)])
    first, _, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[:3])
    assert last < first / 2

    tokenizer = Tokenizer.from_file(out / "tokenizer.json").compile()
    texts = ["Where is my parcel?", "You charged my card for the wrong price."]
    encodings = tokenizer.encode_batch(texts)
    inputs = {
        "input_ids": np.array([x.ids for x in encodings]),
        "attention_mask": np.array([x.attention_mask for x in encodings]),
    }
    labels = json.loads((out / "labels.json").read_text())
    found = run_from_c(out / "model.tenon", inputs)["logits"].argmax(1)
    assert [labels[n] for n in found] == ["delivery", "billing"]


def test_a_folder_without_classes_is_explained(tmp_path):
    with pytest.raises(SystemExit, match="two or more classes"):
        finetune_onnx.main([str(tmp_path)])
