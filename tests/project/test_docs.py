"""The examples in the docs and in docstrings run, links lead somewhere, and the manual builds."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenon as tn

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
SOURCES = [path for path in (ROOT / "src").rglob("*.py") if ">>>" in path.read_text()]


def run(examples, names, path):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    test = doctest.DocTestParser().get_doctest("\n\n".join(examples), names, path.name, None, 0)
    assert doctest.DocTestRunner(optionflags=flags).run(test).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_and_links(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    run(re.findall(r"```pycon\n(.*?)```", text, re.DOTALL), {}, page)
    for link in re.findall(r"(?<!\[)\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = (
        {name: getattr(tn, name) for name in tn.__all__} | vars(tn.autograd) | {"tn": tn, "np": np}
    )
    run(re.findall(r'"""(.*?)"""', path.read_text(), re.DOTALL), names, path)


def test_the_manual_builds_with_every_page_and_anchor(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "tenon_session_run" in (tmp_path / "examples-c-predict.c.html").read_text()
