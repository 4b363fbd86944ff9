import numpy as np
import pytest
from tokenizers import Tokenizer

from examples import nearest_sentence
from tests.onnx.peer import from_hub, onnx_runtime


def test_it_prints_the_cosines_that_onnx_runtime_gives(tmp_path, capsys):
    peer = onnx_runtime(from_hub("onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(from_hub("tokenizer.json")).compile()

    def alone(text):
        ids = np.array([tokenizer.encode(text, padding=None).ids])
        inputs = {"input_ids": ids, "attention_mask": ids**0, "token_type_ids": ids * 0}
        mean = peer(inputs)[0][0].mean(0)
        return mean / np.linalg.norm(mean)

    query, lines = "A young cat naps.", ["Taxes rose.", "A kitten sleeps on the café's old sofa."]
    (tmp_path / "lines.txt").write_text("\r\n\r\n".join(lines), encoding="utf-8-sig")
    nearest_sentence.main([query, "--sentences", str(tmp_path / "lines.txt")])
    printed = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()[1:]]
    assert [text for _, text in printed] == [repr(line) for line in reversed(lines)]
    cosines = [alone(query) @ alone(line) for line in reversed(lines)]
    assert [float(cosine) for cosine, _ in printed] == pytest.approx(cosines, abs=6e-4)


def test_an_empty_file_is_explained(tmp_path):
    (tmp_path / "lines.txt").write_text("\n")
    with pytest.raises(SystemExit, match="one sentence on each line"):
        nearest_sentence.main(["--sentences", str(tmp_path / "lines.txt")])
