"""The package as a whole: its layers, its documents and its optional parts."""

import ast
import graphlib
import inspect
import runpy
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import cvxstat as cs

ROOT = Path(__file__).parents[1]
FAMILIES = ["linear", "logdet", "detection", "design", "saddlepoint", "probability", "tails"]
SHARED = ["core", "linalg", "data", "conic", "problems", "distributions", "priors", "rows", "likelihoods", "inference"]
LAYERS = {name: layer for layer, name in enumerate(SHARED)} | dict.fromkeys(FAMILIES, len(SHARED))
LAYERS["sklearn"] = len(SHARED) + 1


@cache
def modules():
    """Every statement and expression of each module, by its dotted name."""
    paths = sorted((ROOT / "cvxstat").rglob("*.py"))
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in paths]
    return {name: list(ast.walk(ast.parse(path.read_bytes()))) for name, path in zip(names, paths, strict=True)}


def imported_by(module):
    """The package's modules that it imports anywhere, for its types too."""
    found = set()
    for node in modules()[module]:
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            inner = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in modules() else node.module for name in inner}
    return found & modules().keys()


def test_imports_point_down():
    for module in modules().keys() - {"cvxstat"}:
        own = module.split(".")[1]
        for part in {name.split(".")[1] for name in imported_by(module)}:
            assert part == own or LAYERS[part] < LAYERS.get(own, len(LAYERS)), f"{module} imports {part}"


def test_no_files_import_each_other():
    order = graphlib.TopologicalSorter({module: imported_by(module) for module in modules()}).static_order()
    assert len(list(order)) == len(modules())  # a cycle raises an error that lists it


def test_no_classes_share_a_name():
    counts = Counter(node.name for nodes in modules().values() for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in counts.items() if count > 1]


@pytest.mark.parametrize("name", cs.__all__)
def test_public_names_have_an_example(name):
    assert ">>>" in inspect.getdoc(getattr(cs, name))


def test_every_family_runs_without_the_extras():
    blocked = "import sys; sys.modules.update(matplotlib=None, sklearn=None, polars=None, pyarrow=None)"
    script = f"{blocked}; import runpy; runpy.run_path('.ci/smoke.py')"
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_tour_certifies_every_family(capsys):
    runpy.run_path(ROOT / "notebooks" / "tour.py", run_name="__main__")
    output = capsys.readouterr().out
    assert (output.count("\noptimal by"), output.count("\nstationary by")) == (8, 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")  # Jupyter's own
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_without_warnings(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
