"""The package as a whole: its layers, its documents and its optional parts."""

import ast
import inspect
import runpy
import subprocess
import sys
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


def test_imports_point_down():
    for path in (ROOT / "cvxstat").glob("*/**/*.py"):
        own = path.relative_to(ROOT / "cvxstat").parts[0]
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        for part in (module.split(".")[1] for module in modules if module.startswith("cvxstat")):
            assert part == own or LAYERS[part] < LAYERS[own], f"{path} imports {part}"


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
    assert (output.count("\noptimal by"), output.count("\nstationary by")) == (6, 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")  # Jupyter's own
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_without_warnings(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
