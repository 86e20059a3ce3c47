"""Turns the gradient of an elementwise function, a Python expression, into C that makes its steps.

The C calls the builders of templates/ops/elementwise/backward.c.j2, and has their `plan`, `alpha`
and `beta` in scope.
"""

import ast

from .eltwise import KINDS
from .errors import GenError

_BINARY = {ast.Add: "ADD", ast.Sub: "SUB", ast.Mult: "MUL", ast.Div: "DIV"}
_COMPARISONS = {ast.LtE: "LE", ast.GtE: "GE"}


def gradient_in_c(formula: str) -> str:
    return _value(ast.parse(formula, mode="eval").body)


def _is_constant(node: ast.expr) -> bool:
    return all(n.id in ("alpha", "beta") for n in ast.walk(node) if isinstance(n, ast.Name))


def _value(node: ast.expr) -> str:
    if _is_constant(node):
        return f"constant(plan, {ast.unparse(node)})"
    match node:
        case ast.Name("x" | "g" as name):
            return name.upper()
        case ast.BinOp(left, op, right) if type(op) in _BINARY:
            return _binary(_BINARY[type(op)], left, right)
        case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
            return _binary(_COMPARISONS[type(op)], left, right)
        case ast.BoolOp(ast.Or(), [left, right]):
            return _binary("OR", left, right)
        case ast.IfExp(test, then, otherwise) if _is_constant(test):
            return f"({ast.unparse(test)} ? {_value(then)} : {_value(otherwise)})"
        case ast.IfExp(test, then, otherwise):
            return f"choice(plan, {_value(test)}, {_value(then)}, {_value(otherwise)})"
        case ast.Call(ast.Name(name), [operand, *parameters]) if name in KINDS:
            alpha, beta = [*map(ast.unparse, parameters), "0", "0"][:2]
            return (
                f"function(plan, DRUPE_ELTWISE_{name.upper()}, {_value(operand)}, {alpha}, {beta})"
            )
    raise GenError(f"a gradient cannot hold {ast.unparse(node)!r}")


def _binary(kind: str, left: ast.expr, right: ast.expr) -> str:
    return f"binary(plan, DRUPE_BINARY_{kind}, {_value(left)}, {_value(right)})"
