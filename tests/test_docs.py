"""The examples in docstrings, the README, docs/ and examples/ run as written."""

import doctest
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT

import fastsoftmax as fs


@pytest.mark.parametrize("name", fs.__all__)
def test_docstrings(name):
    text = getattr(fs, name).__doc__
    assert any(f"{part}\n" in text for part in ("Parameters", "Returns", "Attributes")) or name in (
        "show_config",
        "LabelError",
    )
    names = {"np": np} | {name: getattr(fs, name) for name in fs.__all__}
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    assert not doctest.DocTestRunner().run(examples).failed


@pytest.mark.parametrize(
    "page", ["README.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]
)
def test_pages(page):
    for extra in ("torch", "numba", "dask") if page.endswith("backends.md") else ():
        pytest.importorskip(extra)
    options = {"encoding": "utf-8", "optionflags": doctest.NORMALIZE_WHITESPACE}
    assert not doctest.testfile(str(ROOT / page), module_relative=False, **options).failed


@pytest.mark.parametrize(
    ("script", "needs", "prints"),
    [
        ("quickstart", "numpy", "accuracy: 9"),
        ("minibatch", "numpy", "accuracy 9"),
        ("compare_models", "matplotlib", "| iris | Least squares |"),
    ],
)
def test_scripts(script, needs, prints, tmp_path):
    pytest.importorskip(needs)
    command = [sys.executable, "-m", f"examples.{script}", tmp_path / "figure.png"]
    assert (
        prints
        in subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    )
