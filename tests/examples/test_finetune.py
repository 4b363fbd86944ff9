import json

import pytest

import tenon as tn
from examples import finetune
from tenon import cli
from tests import needs


def test_the_tuned_model_knows_the_new_classes(tmp_path, capsys):
    needs.hub_model("timm/resnet18.a1_in1k")
    photos, out, names = tmp_path / "photos", tmp_path / "model", ["brick", "grass"]
    for name in names:
        (photos / name).mkdir(parents=True)
        texture = tn.vision.read_photo(needs.photo(f"{name}.png"))
        for left in range(0, 250, 50):
            texture.crop((left, 0, left + 250, 250)).save(photos / name / f"{left}.jpg")
        texture.crop((0, 256, 250, 506)).save(tmp_path / f"{name}.jpg")
    (photos / "brick" / "notes.txt").write_text("from the garden wall")
    (photos / ".thumbnails").mkdir()

    finetune.main([str(photos), "--epochs", "3", "--batch-size", "4", "--out", str(out)])
    output = capsys.readouterr()
    assert "100% right of 2 held-out photos" in output.out
    assert "notes.txt: not a JPEG" in output.err

    unseen = [str(tmp_path / f"{name}.jpg") for name in names]
    assert cli.main(["classify", *unseen, "--model", str(out), "--json"]) == 0
    assert [result["top"][0]["label"] for result in json.loads(capsys.readouterr().out)] == names


def test_a_folder_without_classes_is_explained(tmp_path):
    with pytest.raises(SystemExit, match="one folder for each class"):
        finetune.main([str(tmp_path)])
