"""The NumPy form of each operator, by its name, which starts with its domain if it has one."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

Form: TypeAlias = Callable[..., Any]
OPERATORS: dict[str, Form] = {}
_Form = TypeVar("_Form", bound=Form)


def computes(*ops: str) -> Callable[[_Form], _Form]:
    def register(form: _Form) -> _Form:
        OPERATORS.update(dict.fromkeys(ops, form))
        return form

    return register
