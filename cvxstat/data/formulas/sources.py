"""The pieces of a formula: the names and the code between its operators, and their products."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass

_STRING_OR_BACKTICKS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


@dataclass(frozen=True)
class Source:
    """What stands between a formula's operators: a bare name, or Python code such as ``log(x)``."""

    text: str
    is_name: bool

    @property
    def code(self) -> str:
        """As it is written inside a function."""
        return f"`{self.text}`" if self.is_name and not self.text.isidentifier() else self.text

    def tree(self) -> tuple[ast.expr, dict[str, str]]:
        """The code's syntax tree, and the name that each of its stand-ins replaces, as in `` `dose mg` ``."""
        stand_ins: dict[str, str] = {}

        def stand_in(name: str) -> str:
            key = next((key for key, known in stand_ins.items() if known == name), f"_quoted_{len(stand_ins)}_")
            stand_ins[key] = name
            return key

        class PatsyQuotes(ast.NodeTransformer):
            def visit_Call(self, node: ast.Call) -> ast.AST:
                match node:
                    case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                        return ast.Name(stand_in(name), ast.Load())
                return self.generic_visit(node)

        if self.is_name:
            return ast.Name(stand_in(self.text), ast.Load()), stand_ins
        code = _STRING_OR_BACKTICKS.sub(lambda found: found[1] or stand_in(found[2]), self.text)
        return PatsyQuotes().visit(ast.parse(code.strip(), mode="eval").body), stand_ins

    def names(self) -> list[str]:
        """The names whose values the code looks up. The functions that it calls are not among them."""
        if self.is_name:
            return [self.text]
        tree, stand_ins = self.tree()
        return list(dict.fromkeys(stand_ins.get(node.id, node.id) for node in value_nodes(tree)))


def source_of(tree: ast.expr, stand_ins: dict[str, str]) -> Source:
    """The inverse of `Source.tree`, also for a part of the tree."""
    if isinstance(tree, ast.Name):
        return Source(stand_ins.get(tree.id, tree.id), is_name=True)
    text = ast.unparse(tree)
    for key, name in stand_ins.items():
        text = text.replace(key, f"`{name}`")
    return Source(text, is_name=False)


def value_nodes(tree: ast.expr) -> list[ast.Name]:
    """The places where code looks up a value from outside itself."""
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}  # of a lambda
    own |= {node.id for node in names if isinstance(node.ctx, ast.Store)}  # of a comprehension
    return [node for node in names if node.id not in own]


@dataclass(frozen=True)
class Product:
    """A term of a formula, such as ``a:log(x)``. `written` is its name where that is another, as in ``s(x, by=g)``."""

    sources: tuple[Source, ...]
    written: str = ""

    @property
    def name(self) -> str:
        return self.written or ":".join(source.text for source in self.sources)


@dataclass(frozen=True)
class Pooled:
    """The term ``(1 | a:b)``, or with a `slope` the term ``(0 + x | a:b)``."""

    group: Product
    slope: Source | None = None

    @property
    def name(self) -> str:
        return f"({'1' if self.slope is None else f'0 + {self.slope.text}'} | {self.group.name})"

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.group.sources if self.slope is None else (*self.group.sources, self.slope)

    @property
    def labels(self) -> Source:
        """The code whose value is each row's level."""
        first, *others = self.group.sources
        return Source(f"interaction({', '.join(s.code for s in self.group.sources)})", False) if others else first


def sources_of(*groups: Iterable[Product | Pooled]) -> list[Source]:
    """The distinct sources of some terms, in order."""
    return list(dict.fromkeys(source for group in groups for term in group for source in term.sources))
