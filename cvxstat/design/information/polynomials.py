"""The degree of a formula's term in one variable, read from its code."""

import ast

from cvxstat.data.formulas.expressions import Expression

AFFINE = ("I", "center", "scale", "standardize", "_as_number")  # the reader puts the last around a sum's operand


def degree_in(expression: Expression, variable: str) -> int | None:
    """None if the code is not plainly a polynomial in `variable`."""

    def degree(node: ast.AST) -> int | None:
        names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
        if not any(expression.columns.get(name) == variable for name in names):
            return 0
        match node:
            case ast.Name():
                return 1
            case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=inner):
                return degree(inner)
            case ast.BinOp(left=inner, op=ast.Pow(), right=ast.Constant(value=int(power))):
                return _times(degree(inner), power)
            case ast.BinOp(left=left, op=operator, right=right):
                return _combined(degree(left), operator, degree(right))
            case ast.Call(func=ast.Name(id=function)) if function in expression.context:
                return None  # the user's own
            case ast.Call(func=ast.Name(id=function), args=[inner], keywords=[]) if function in AFFINE:
                return degree(inner)
            case ast.Call(func=ast.Name(id="poly"), args=[inner, ast.Constant(value=int(power))], keywords=[]):
                return _times(degree(inner), power)
        return None

    return degree(expression.tree)


def _times(degree: int | None, power: int) -> int | None:
    return None if degree is None else degree * power


def _combined(left: int | None, operator: ast.operator, right: int | None) -> int | None:
    if left is None or right is None:
        return None
    if isinstance(operator, ast.Add | ast.Sub):
        return max(left, right)
    if isinstance(operator, ast.Mult) or (isinstance(operator, ast.Div) and not right):
        return left + right
    return None
