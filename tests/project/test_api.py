import pytest

from tools import absent, reference
from tools.api import breaks, current, promised
from tools.derive import ROOT, derived_files


def test_nothing_that_was_promised_is_gone():
    assert breaks(promised(), current()) == []


def test_the_snapshot_lists_all_that_is_public():
    assert current() == promised(), "Run `make derive`."
    for path, text in reference.pages().items():
        assert (ROOT / path).read_text() == text, "Run `make derive`."


def test_the_snapshot_reaches_lazy_modules_results_and_flags():
    api = current()
    assert {"tenon.onnx.load", "tenon.distributed.rank", "<Result>.force"} <= api.keys()
    assert "tabulate=False" in api["tenon.md.Potential.load"]
    assert "--model=timm/resnet18.a1_in1k" in api["$ tenon classify"]
    assert "--tabulate=False" in api["$ tenon lammps"]
    assert {"-m", "--model"} <= set(api["$ tenon md test"])


@pytest.mark.parametrize(
    ("new", "fault"),
    [
        ({}, "f is gone"),
        ({"f": ["x", "*", "c=2"]}, "lost the argument b=1"),
        ({"f": ["x", "b=5", "*", "c=2"]}, "lost the argument b=1"),
        ({"f": ["x", "*", "b=1", "c=2"]}, "order"),
        ({"f": ["x", "b=1", "d", "*", "c=2"]}, "now needs the argument d"),
        ({"f": ["x", "b=1", "c=2", "d=3"], "g": None}, None),
    ],
)
def test_what_counts_as_a_break(new, fault):
    found = breaks({"f": ["x", "b=1", "*", "c=2"]}, new)
    assert any(fault in line for line in found) if fault else not found


def test_the_stubs_and_the_support_table_follow_the_op_table():
    for path, text in derived_files().items():
        assert (ROOT / path).read_text() == text, "Run `make derive`."


def test_the_list_of_pytorchs_absent_names_is_current():
    assert absent.PAGE.read_text() == absent.page(), "Run `make derive`."
    assert "view_as_complex" in absent.absent_names("")
    assert "Linear" not in absent.absent_names("nn")
