"""A checkpoint serves as a model, whether Tenon or DeePMD-kit's PyTorch backend wrote it."""

from pathlib import Path

from numpy.testing import assert_allclose

from tenon.md import Potential
from tests.md.reference import random_config
from tests.md.test_potential import cell
from tests.md.test_torch_models import CHECKPOINTS
from tests.md.torch_cases import answers, assert_matches, files
from tests.md.training.samples import write_input


def test_a_checkpoint_of_tenon_loads_and_converts_as_its_frozen_model(tenon, dp):
    write_input({"training.numb_steps": 0})
    dp("--pt", "train", "input.json")
    dp("--pt", "freeze")
    tenon("convert", "model.ckpt.pt", "converted.tenon")
    assert "Every kernel agrees" in tenon("verify", "model.ckpt.pt")
    expected = Potential.load("frozen_model.pth").evaluate(*cell()).force
    for name in ("model.ckpt.pt", "converted.tenon"):
        assert_allclose(Potential.load(name).evaluate(*cell()).force, expected, rtol=0, atol=1e-12)


def test_freeze_takes_a_checkpoint_of_deepmd(dp):
    name = CHECKPOINTS[0]
    Path("model.ckpt.pt").write_bytes(files(name)["pt"])
    assert "which DeePMD-kit wrote" in dp("--pt", "freeze")
    assert_matches(Potential.load("frozen_model.pth"), answers(name))


def test_freeze_says_that_a_frozen_model_is_no_checkpoint(md):
    Potential(random_config(0), exact=True).save("model.tenon")
    assert "this is a frozen model, not a checkpoint" in md("freeze", "model.tenon", status=1)
