"""Loading plug-ins, and refusing invalid ones, from Python and from C."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import tenon as tn
from tenon.dispatch.op import OP_TABLE, TENSOR_METHODS
from tests.capi.runner import PLUGIN, CError, call
from tools.derive import function_stubs, support_table


def load_error(path):
    """Assert that Python and C refuse a library with the same message, and return it."""
    before = dict(OP_TABLE)
    with pytest.raises(tn.PluginError, match=f"^{re.escape(str(path))}: ") as caught:
        tn.load_plugin(path)
    assert before == OP_TABLE
    with pytest.raises(CError) as from_c:
        call("load_plugin", path)
    assert (from_c.value.code, str(from_c.value)) == (PLUGIN, str(caught.value))
    return str(caught.value)


def test_its_ops_are_primitives_that_name_their_plugin(samples):
    assert (samples.head.name, samples.head.plugin, samples.head.version) == ("head", "samples", 3)
    assert samples.head in OP_TABLE.values()


def test_nothing_public_is_derived_from_added_ops(variant):
    before = function_stubs(), support_table(), dict(TENSOR_METHODS), dir(tn)
    tn.load_plugin(variant("quiet"))

    @tn.op
    def unlisted(x):
        return x

    assert (function_stubs(), support_table(), TENSOR_METHODS, dir(tn)) == before


def test_loading_twice_changes_nothing(cubes, libraries, monkeypatch):
    before = dict(OP_TABLE)
    monkeypatch.chdir(libraries["cubes"].parent)
    assert tn.load_plugin("libcubes.so") is cubes
    assert before == OP_TABLE
    for _ in range(2):
        call("load_plugin", libraries["cubes"])


def test_another_abi_version_is_refused(variant):
    assert "ABI version 7, but this Tenon takes version 1" in load_error(variant("future", ABI=7))


def test_a_library_with_no_entry_point_is_refused(variant):
    message = load_error(variant("closed", ENTRY="other"))
    assert "no entry point tenon_plugin_entry" in message
    assert "takes version 1" in message


def test_a_file_that_is_not_a_library_is_refused(tmp_path):
    (tmp_path / "notes.so").write_text("not a library")
    assert "cannot be loaded" in load_error(tmp_path / "notes.so")
    assert "no such file" in load_error(tmp_path / "absent.so")
    with pytest.raises(tn.ArgumentError, match="path"):
        tn.load_plugin(3)


def test_two_plugins_cannot_share_an_op_name(variant):
    first = variant("early", SECOND='.name="contested"')
    ops = tn.load_plugin(first)
    call("load_plugin", first)
    message = load_error(variant("late", SECOND='.name="contested"'))
    assert f"contested has the name of an op in the plug-in early, from {first}" in message
    assert ops.contested(tn.zeros(1)).item() == 1
    # The refused plug-in's name, and its other op, are still free.
    assert tn.load_plugin(variant("late")).late_first(tn.zeros(1), fill=5).item() == 5


def test_a_copy_of_a_loaded_plugin_is_another_plugin(cubes, libraries, tmp_path):
    call("load_plugin", libraries["cubes"])
    assert "in the plug-in cubes" in load_error(shutil.copy(libraries["cubes"], tmp_path))


def test_plugins_and_python_ops_cannot_share_a_name(cubes, variant):
    @tn.op
    def mine(x):
        return x

    with pytest.raises(tn.PluginError, match="mine has the name of an op written in Python"):
        tn.load_plugin(variant("rival", SECOND='.name="mine"'))
    with pytest.raises(tn.ArgumentError, match="op named cube_gradient"):

        @tn.op
        def cube_gradient(x):
            return x


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('.name="bad_first"', "'bad_first' twice"),
        ('.name="two words"', "not a C identifier"),
        (".name=0", "not a C identifier"),
        (".version=0", "has version 0"),
        (".kernel=0", "lacks a shape rule or a kernel"),
        ('.outputs=""', "lacks its inputs or outputs"),
        ('.inputs="lambda"', "reserved name 'lambda'"),
        (".attributes=0", "no array of that many attributes"),
        ('.gradient="absent"', "absent, which the plug-in lacks"),
        ('.gradient="bad_first"', "one name for each input and output"),
        ('.gradient="bad_first","grad:x","x"', "reads 'grad:x'"),
        ('.gradient="bad_first","grad:y","y"', "gives 'y'"),
    ],
)
def test_a_faulty_table_is_refused(fields, message, variant):
    assert message in load_error(variant("bad", SECOND=fields))


def test_threads_load_while_others_compute(cubes, variant):
    paths = [variant(f"racer{index}") for index in range(2)] * 4

    def work(index):
        ops = tn.load_plugin(paths[index])
        return ops, cubes.cube(tn.ones(index + 1)).sum().item()

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, range(8)))
    assert [total for _, total in results] == list(range(1, 9))
    assert len({id(ops) for ops, _ in results}) == 2
