import hashlib
import json
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import tenon as tn
from tenon.cli import main
from tests import needs
from tests.vision.models import LABELS, hub_at, unreachable_hub, write_model


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return folder, write_model(folder)


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved[0], tmp_path / "model")


def change_config(folder, encoding="utf-8", **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes), encoding)


def run_python(code, environment=None):
    command = [sys.executable, "-c", f"import tenon as tn\n{code}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def test_a_folder_gives_its_weights_labels_and_preprocessing(saved):
    model = tn.vision.pretrained(saved[0])
    assert not any(module.training for module in model.modules())
    assert (model.architecture, model.labels) == ("mobilenet_v2", LABELS)
    assert model.preprocess(needs.photo("rocket.jpg")).shape == (3, 32, 32)
    for key, value in saved[1].state_dict().items():
        np.testing.assert_array_equal(model.state_dict()[key].numpy(), value.numpy())


def test_half_weights_without_counters_load_as_float32(saved, folder):
    weights = {k: v.half() for k, v in saved[1].state_dict().items() if v.is_floating_point()}
    tn.save(weights, folder / "model.safetensors")
    weight = tn.vision.pretrained(folder).state_dict()["classifier.1.weight"]
    assert weight.dtype == tn.float32
    np.testing.assert_array_equal(weight.numpy(), weights["classifier.1.weight"].numpy())


@pytest.mark.parametrize(
    ("changes", "first"),
    [
        ({"label_names": None}, "class 0"),
        ({"label_descriptions": {"ant": "an insect"}}, "an insect"),
        ({"label_names": None, "id2label": {str(5 - i): LABELS[i] for i in range(6)}}, "fox"),
        ({"label_names": None, "labels": LABELS[::-1]}, "fox"),
        ({"encoding": "utf-8-sig"}, "ant"),
        ({"encoding": "utf-16", "num_classes": 6.0}, "ant"),
    ],
)
def test_labels_are_read_from_every_config_form(folder, changes, first):
    change_config(folder, **changes)
    assert tn.vision.pretrained(folder).labels[0] == first


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "vit_base"}, 'architecture is "vit_base". Tenon needs one of resnet18'),
        ({"architecture": None}, "architecture is missing"),
        ({"architecture": "resnet18"}, "do not fit the resnet18"),
        ({"num_classes": 7, "label_names": None}, "has shape (6, 1280), not (7, 1280)"),
        ({"num_classes": "6"}, 'num_classes is "6"'),
        ({"label_names": ["one"]}, "a name for each of 6 classes"),
        ({"pretrained_cfg": [1]}, "not a model's config"),
        ({"pretrained_cfg": {"input_size": [224, 224]}}, "input_size is [224, 224]"),
        ({"pretrained_cfg": {"crop_pct": 95}}, "crop_pct is 95"),
        ({"pretrained_cfg": {"std": [1, 0, 1]}}, "3 positive numbers"),
        ({"pretrained_cfg": {"mean": [0, 0, float("nan")]}}, "mean is [0, 0, NaN]"),
        ({"pretrained_cfg": {"interpolation": []}}, "interpolation is []"),
        ({"model_args": {"act_layer": "silu"}}, 'model_args.act_layer is "silu"'),
        ({"model_args": {"act_layer": "relu"}}, 'mobilenet_v2 supports only "relu6"'),
        ({"model_args": {"global_pool": "max"}}, 'model_args.global_pool is "max"'),
        ({"model_args": {"output_stride": 8}}, "model_args.output_stride is 8"),
        ({"model_args": {"norm_layer": "groupnorm"}}, "model_args.norm_layer"),
        ({"model_args": {"aa_layer": "avg"}}, "model_args.aa_layer"),
        ({"model_args": {"pad_type": "same"}}, "has no such setting"),
        ({"model_args": {"num_classes": 7}}, "a name for each of 7 classes"),
        ({"model_args": "silu"}, "Expected model_args to be a JSON object"),
        ({"global_pool": "avgmax"}, 'global_pool is "avgmax"'),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"pretrained_cfg": {"label_offset": 1}}, "pretrained_cfg.label_offset is 1"),
        ({"architecture": None, "model_type": "resnet"}, "This is a transformers config"),
    ],
)
def test_a_wrong_config_is_explained(folder, changes, message):
    change_config(folder, **changes)
    with pytest.raises(tn.ModelFileError, match=f"{re.escape(str(folder))}.*{re.escape(message)}"):
        tn.vision.pretrained(folder)


def test_model_args_that_leave_the_logits_unchanged_are_accepted(folder):
    model_args = {"act_layer": "relu6", "global_pool": "avg", "drop_rate": 0.3, "aa_layer": None}
    change_config(folder, model_args=model_args, global_pool="avg")
    assert tn.vision.pretrained(folder).labels == LABELS


def test_a_multi_label_model_reports_a_sigmoid_for_each_class(saved, folder, capsys):
    head = {"classifier.1.weight": tn.zeros(6, 1280), "classifier.1.bias": tn.zeros(6)}
    tn.save(saved[1].state_dict() | head, folder / "model.safetensors")
    change_config(folder, problem_type="multi_label_classification")
    main(["classify", str(needs.photo("rocket.jpg")), "--model", str(folder), "--json"])
    (result,) = json.loads(capsys.readouterr().out)
    assert [guess["probability"] for guess in result["top"]] == [0.5] * 5


def test_model_args_set_the_channels_and_classes(folder):
    model = tn.vision.mobilenet_v2(num_classes=6, in_channels=1)
    tn.save(model.state_dict(), folder / "model.safetensors")
    model_args = {"in_chans": 1, "num_classes": 6}
    change_config(folder, model_args=model_args, num_classes=9, mean=[0.5], std=[0.5])
    assert tn.vision.pretrained(folder).preprocess.input_size == (1, 32, 32)


@pytest.mark.parametrize(
    "contradiction",
    [
        {"image_mean": [0.5, 0.5, 0.5]},
        {"do_normalize": False},
        {"resample": 2},
        {"size": {"shortest_edge": 64}},
        {"size": {"height": 32, "width": 32}},
        {"data_config": {"crop_pct": 0.9}},
    ],
    ids=str,
)
def test_a_preprocessor_config_must_agree_with_the_config(folder, contradiction):
    path = folder / "preprocessor_config.json"
    fields = {"image_mean": [0.485, 0.456, 0.406], "resample": 3, "size": 32, "crop_pct": 1.0}
    path.write_text(json.dumps(fields))
    assert tn.vision.pretrained(folder).preprocess.input_size == (3, 32, 32)
    path.write_text(json.dumps(fields | contradiction))
    with pytest.raises(tn.ModelFileError, match=r"preprocessor_config\.json: .* contradicts"):
        tn.vision.pretrained(folder)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
def test_a_truncated_or_missing_file_is_named(folder, file):
    path = folder / file
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(tn.ModelFileError, match=file):
        tn.vision.pretrained(folder)
    with pytest.raises(tn.ModelFileError, match="this is a file"):
        tn.vision.pretrained(str(path))
    path.unlink()
    with pytest.raises(tn.ModelFileError, match=f"the folder has no {file}"):
        tn.vision.pretrained(folder)


@pytest.mark.parametrize("name", ["./absent", "runs/absent/model", "two words", ""])
def test_an_invalid_hub_name_is_reported_as_a_missing_folder(name):
    with pytest.raises(tn.ModelFileError, match=r"no such folder|neither a folder"):
        tn.vision.pretrained(name)


def test_a_download_sends_no_telemetry_and_then_works_offline(tmp_path):
    write_model(tmp_path / "served", num_classes=1000, label_names=None)
    user_agents = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            user_agents.append(self.headers["User-Agent"])
            path = tmp_path / "served" / self.path.rpartition("/")[2]
            found = self.path.startswith("/someone/net/resolve/") and path.is_file()
            body = path.read_bytes() if found else b""
            self.send_response(200 if found else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    load = "print(tn.vision.pretrained('someone/net').labels[7])\ntn.vision.pretrained('no/net')"
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        online = run_python(load, hub_at(server.server_port, tmp_path / "cache"))
        server.shutdown()
    assert online.stdout == "class 7\n"
    assert "no/net: not a folder, and the model hub has no config.json" in online.stderr
    assert user_agents
    assert not any("torch" in client for client in user_agents)

    with unreachable_hub(tmp_path / "cache") as environment:
        offline = run_python(load, environment)
    assert offline.stdout == "class 7\n"
    assert "no/net: the model hub cannot be reached" in offline.stderr


def test_without_the_extra_networks_run_and_photos_and_downloads_say_how_to_install_it(saved):
    result = run_python(f"""
import sys
sys.modules["PIL"] = sys.modules["huggingface_hub"] = None
print(tuple(tn.vision.pretrained({str(saved[0])!r})(tn.zeros(1, 3, 32, 32)).shape))
for function in (tn.vision.read_photo, tn.vision.pretrained):
    try:
        function("some/name")
    except ImportError as error:
        print(error)
""")
    shape, *errors = result.stdout.splitlines()
    assert shape == "(1, 6)"
    assert ['pip install ".[vision]"' in error for error in errors] == [True, True]
