import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

import tenon as tn
from tenon import _runtime
from tenon.cli import main
from tests import needs
from tests.vision.models import LABELS, unreachable_hub, write_model

TENON = [sys.executable, "-m", "tenon"]
CAT = str(needs.photo("chelsea.png"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_model(folder)
    return str(folder)


def tenon(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*TENON, *arguments], text=True, timeout=60, **options)


def info(capsys):
    assert main(["info"]) == 0
    lines = (line.partition("  ") for line in capsys.readouterr().out.splitlines())
    return {name: value.strip() for name, _, value in lines}


def test_info_follows_the_flags(capsys):
    with tn.flags(threads=3, use_onednn=False):
        facts = info(capsys)
    assert facts["threads"] == "3"
    assert facts["instruction set"] in ("baseline", "avx2", "avx512")
    assert facts["VNNI"] in ("yes", "no")
    assert facts["oneDNN"].endswith(("switched off", "not built"))
    assert facts["package"] == os.path.dirname(tn.__file__)


def test_info_says_when_onednn_is_not_built(capsys, monkeypatch):
    monkeypatch.setattr(_runtime, "backend_facts", lambda backend: {})
    assert info(capsys)["oneDNN"] == "not built"


def test_classify_names_a_real_photo(capsys):
    needs.hub_model("timm/resnet18.a1_in1k")
    assert main(["classify", str(needs.photo("coffee.png"))]) == 0
    title, *lines = capsys.readouterr().out.splitlines()
    assert "coffee.png" in title
    assert title.endswith(" ms)")
    assert "espresso" in lines[0]
    assert sum("%" in line for line in lines) == 5
    # The backends share ResNet-18's convolutions between them.
    assert sum(map(int, re.findall(r"conv2d x(\d+)", " ".join(lines)))) == 20


def test_a_bad_photo_does_not_lose_the_others(model, capsys):
    assert main(["classify", CAT, __file__, CAT, "--model", model, "--json"]) == 1
    output = capsys.readouterr()
    first, bad, last = json.loads(output.out)
    assert output.err == f"tenon: {bad['error']}\n"
    assert bad["error"].startswith(f"{__file__}: not a JPEG")
    assert first["top"] == last["top"]
    chances = [guess["probability"] for guess in first["top"]]
    assert chances == sorted(chances, reverse=True)
    assert [LABELS[guess["class"]] == guess["label"] for guess in first["top"]] == [True] * 5
    assert sum(calls.get("conv2d", 0) for calls in first["backends"].values()) == 52


def test_names_and_labels_stay_plain_text(tmp_path):
    write_model(tmp_path, num_classes=2, label_names=["\x1b[2Jwipe", "[bold]café\n"])
    photo = shutil.copy(CAT, tmp_path / os.fsdecode(b"a\x1b[31m\xff.png"))
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = tenon("classify", photo, "no\x07\rne.png", "--model", tmp_path, env=ascii_only)
    for text in (r"\x1b[2Jwipe", r"[bold]caf\xe9\n", r"a\x1b[31m\udcff.png"):
        assert text in result.stdout
    assert result.stderr == "tenon: no\\x07\\rne.png: there is no such file. Check the path.\n"


def test_weights_that_give_nan_are_an_error(tmp_path, capsys):
    weights = write_model(tmp_path).state_dict()
    weights["features.0.1.bias"] = tn.full((32,), float("nan"))
    tn.save(weights, tmp_path / "model.safetensors")
    assert main(["classify", CAT, "--model", str(tmp_path), "--json"]) == 1
    assert "gives NaN" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["paint"], ["classify"], ["info", "--jsn"]])
def test_wrong_usage_exits_with_2(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert capsys.readouterr().err.startswith("usage: tenon")


@pytest.mark.parametrize("variable", ["TENON_THREADS", "TENON_USE_ONEDNN"])
def test_a_bad_variable_gets_one_line(variable, tmp_path):
    script = tmp_path / "tenon"
    script.write_text("import sys\nfrom tenon.cli import main\nsys.exit(main())\n")
    for command in (TENON, [sys.executable, script]):
        environment = os.environ | {variable: "lots"}
        result = subprocess.run([*command, "info"], env=environment, capture_output=True, text=True)
        assert result.returncode == 1
        assert result.stderr.startswith(f"tenon: {variable} is 'lots'.")
        assert result.stderr.count("\n") == 1


def test_an_unreachable_hub_gets_one_line(tmp_path):
    with unreachable_hub(tmp_path) as environment:
        result = tenon("classify", CAT, env=environment)
    assert result.returncode == 1
    assert result.stderr.startswith("tenon: timm/resnet18.a1_in1k: the model hub cannot be reached")
    assert result.stderr.count("\n") == 1


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        result = tenon("info", stdout=pipe)
    assert (result.returncode, result.stderr) == (141, "")


def test_ctrl_c_is_silent(model):
    with subprocess.Popen(
        [*TENON, "classify", *[CAT] * 2000, "--model", model],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell ignores the signal for what it runs in the background, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (130, b"")


def test_version_is_that_of_the_package(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"tenon {tn.__version__}\n"


def test_a_command_imports_no_other_command():
    code = "import sys; from tenon.cli import main; main(['exec', '']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tenon.cli.exec" in loaded
    assert not {"tenon.cli.run", "tenon.inference", "tenon.md", "tenon.nn"} & set(loaded)
