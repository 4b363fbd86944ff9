import os
import subprocess
import sys
import venv

import pytest

from tenon.stand_ins import table
from tenon.stand_ins.environment import with_stand_ins
from tenon.stand_ins.table import ModuleStandIn

FILES = {
    "ours/__init__.py": "Session = 'our session'\n__version__ = '3'",
    "ours/inner.py": "value = 'our inner'",
    "engine/__init__.py": "Session = 'their session'\nOptions = 'their options'",
    "suite/__init__.py": "from suite import inference\nrest = 'their rest'",
    "suite/inference.py": "Session = 'their session'",
    "whole/__init__.py": "raise RuntimeError('this must not run')",
    "sitecustomize.py": "import builtins\nbuiltins.customized = True",
}
MODULES = {
    "whole": ModuleStandIn("ours"),
    "engine": ModuleStandIn("ours", ("Session",)),
    "absent": ModuleStandIn("ours", ("Session",)),
    "suite.inference": ModuleStandIn("ours", ("Session",)),
    "absent_suite.inference": ModuleStandIn("ours", ("Session",)),
    "borrowed": ModuleStandIn("tenon.core.errors"),
}
PROGRAM = """
import sys
assert customized and not {"tenon", "ours"} & set(sys.modules)

import whole.inner, engine, absent, suite, absent_suite.inference
from whole import *
assert (Session, whole.__version__, whole.inner.value) == ("our session", "3", "our inner")
assert (engine.Session, engine.Options) == ("our session", "their options")
assert engine.__tenon_originals__ == {"Session": "their session"}
assert (suite.inference.Session, suite.rest) == ("our session", "their rest")
assert absent.Session == absent_suite.inference.Session == "our session"
try:
    import whole.missing
except ModuleNotFoundError as error:
    print(error)
"""


@pytest.fixture
def environment(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    monkeypatch.setattr(table, "MODULES", MODULES)
    return with_stand_ins(os.environ | {"PYTHONPATH": str(tmp_path)})


def run(*command, env=None):
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_a_child_process_gets_replaced_and_patched_modules_lazily(environment, monkeypatch):
    monkeypatch.setattr(table, "PROGRAMS", {"other": "info"})
    for env in (environment, with_stand_ins(environment)):
        result = run("sh", "-c", '"$0" -c "$1"; true', sys.executable, PROGRAM, env=env)
        assert (result.stderr, result.stdout) == ("", "No module named 'whole.missing'\n")


def test_a_python_without_tenon_borrows_it_or_says_why_it_cannot(
    environment, tmp_path, monkeypatch
):
    venv.create(tmp_path / "env")
    command = tmp_path / "env/bin/python", "-c", "import borrowed; print(borrowed.TenonError)"
    assert "tenon.core.errors.TenonError" in run(*command, env=environment).stdout
    with monkeypatch.context() as patch:
        patch.setattr(sys.implementation, "cache_tag", "cpython-399")
        environment = with_stand_ins(os.environ)
    assert "Install Tenon for that Python too" in run(*command, env=environment).stderr


def test_the_command_keeps_its_arguments_and_status_and_finds_the_programs(tmp_path):
    def tenon_exec(*words):
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        return run(sys.executable, "-m", "tenon", "exec", *words, env=env)

    script = 'printf "%s|" "$@"; lmp --help; exit 7'
    result = tenon_exec("sh", "-c", script, "sh", "--", "-h", "a b", "")
    assert result.returncode == 7
    assert result.stdout.startswith("--|-h|a b||usage: tenon lammps")
    result = tenon_exec("--", "no-such-program")
    assert result.returncode == 127
    assert "'no-such-program' was not found" in result.stderr
