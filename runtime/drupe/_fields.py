"""Dataclasses that are quick to define, for the dozens that a program's first import makes."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(eq_default=False, field_specifiers=(field,))
class Fields:
    """Each subclass is a dataclass that is compared by identity.

    They share one __init__, since compiling one for each takes ten times as long as all else in
    defining it. That does not check its arguments, which is left to the type checker.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _positional: ClassVar[list[str]]
    _factories: ClassVar[list[tuple[str, Any]]]

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or else it inspects the signature to write one
        dataclass(init=False, eq=False, repr=False, match_args=False, kw_only=kw_only)(cls)
        own = fields(cls)
        cls._positional = [each.name for each in own if not each.kw_only]
        cls._factories = [(x.name, x.default_factory) for x in own if callable(x.default_factory)]

    def __init__(self, *given: Any, **named: Any) -> None:
        """Defaults are attributes of the class, but for those that a factory makes."""
        values = self.__dict__
        for name, make in self._factories:
            values[name] = make()
        values.update(zip(self._positional, given, strict=False), **named)
