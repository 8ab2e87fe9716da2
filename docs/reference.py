"""Writes api.md from the docstrings: ``python docs/reference.py``."""

import inspect
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from docstring_parser import DocstringStyle, parse

import cvxstat
import cvxstat.plots
import cvxstat.sklearn

PAGE = Path(__file__).with_name("api.md")
PARTS = {
    "core": "Problems, solutions and errors",
    "distributions": "Distributions",
    "linear": "Linear models",
    "logdet": "Covariance",
    "detection": "Detectors",
    "design": "Experiment design",
    "saddlepoint": "Approximate maximum likelihood",
    "plots": "Plots",
    "sklearn": "scikit-learn",
}
INTRODUCTION = """# API reference

`python docs/reference.py` writes this page from the docstrings. `help()` shows each with its example. A class lists
only what it adds to its bases."""


def signature(function: Any) -> str:
    """The parameters, without annotations or self."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([parameter for parameter in parameters if parameter.name != "self"]))


def described(subject: Any) -> Iterator[str]:
    """A docstring's paragraphs and lists, without its examples."""
    doc = parse(inspect.getdoc(subject) or "", DocstringStyle.NUMPYDOC)
    yield (doc.description or "").strip().replace("::\n", ":\n")
    entries = [
        f"- `{entry.arg_name}`{f' ({entry.type_name})' if entry.type_name else ''}: {entry.description or ''}"
        for entry in doc.params
    ]
    entries += [f"- {entry.args[0].capitalize()} `{entry.type_name}`: {entry.description}" for entry in doc.raises]
    yield "\n".join(entry.rstrip(": ").replace("\n", "\n  ") for entry in entries)


def members(name: str, subject: type) -> Iterator[str]:
    """The documented methods and properties that a class defines, or takes from a base that is not public."""
    public_bases = [base for base in subject.__mro__[1:] if base.__name__ in cvxstat.__all__]
    for member, value in inspect.getmembers_static(subject):
        function = (
            value.fget if isinstance(value, property) else value.func if isinstance(value, cached_property) else value
        )
        inherited = any(inspect.getattr_static(base, member, None) is value for base in public_bases)
        ours = inspect.isfunction(function) and function.__module__.startswith("cvxstat") and function.__doc__
        if ours and not inherited and not member.startswith("_"):
            yield f"#### `{name}.{member}{signature(function) if function is value else ''}`"
            yield from described(function)


def entry(name: str, subject: Any) -> Iterator[str]:
    """One public name."""
    is_class = inspect.isclass(subject)
    made_by_users = not is_class or subject.__module__.split(".")[1] in ("distributions", "sklearn")
    made_by_users |= subject.__module__.endswith("recording")
    bases = [base.__name__ for base in subject.__mro__[1:] if base.__name__ in cvxstat.__all__] if is_class else []
    yield f"### `{name}{signature(subject) if made_by_users and not inspect.isabstract(subject) else ''}`"
    yield f"Base: `{bases[0]}`." if bases else ""
    yield from described(subject)
    yield from members(name, subject) if is_class else ()


def page() -> str:
    """The whole reference."""
    modules = (cvxstat, cvxstat.plots, cvxstat.sklearn)
    public = [(name, getattr(module, name)) for module in modules for name in module.__all__]

    def part(item: tuple[str, Any]) -> str:
        return item[1].__module__.split(".")[1]

    public.sort(key=lambda item: (list(PARTS).index(part(item)), inspect.isclass(item[1]), item[0]))
    blocks = [INTRODUCTION]
    for key, items in groupby(public, part):
        blocks += [f"## {PARTS[key]}", *(block for item in items for block in entry(*item))]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
