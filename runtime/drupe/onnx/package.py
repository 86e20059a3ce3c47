"""The onnx package. It is slow to import, so only the few models that cannot do without it ask."""

from typing import Any

from .._forks import no_fork
from ..errors import Unsupported
from .dtypes import NAMES

# Before that release, it defines Attention wrongly, and its schemas may not be readable.
_OLDEST = (1, 23)


def onnx_for(need: str) -> Any:
    try:
        with no_fork:
            import onnx
    except ImportError as error:
        raise ImportError(f"{need} needs the onnx package: pip install 'drupe[onnx]'") from error
    if tuple(map(int, onnx.__version__.split(".")[:2])) < _OLDEST:
        raise ImportError(f"onnx {onnx.__version__} is too old for {need}: pip install -U onnx")
    return onnx


def check_opset(version: int) -> None:
    known = onnx_for(f"opset {version}").defs.onnx_opset_version()
    if version > known:
        raise Unsupported(f"opset {version} is newer than the onnx package's {known}")


def find_schema(op: str, version: int, domain: str) -> Any:
    """The package's schema of the operator in that opset, or None."""
    defs = onnx_for(f"{op} of opset {version}").defs
    try:
        return defs.get_schema(op, version, domain)
    except (defs.SchemaError, TypeError):
        return None


def require_schema(op: str, since: int, domain: str) -> Any:
    """The package's schema of exactly that form. Drupe's table may be newer than the package."""
    schema = find_schema(op, since, domain)
    if schema is None or schema.since_version != since:
        raise Unsupported(f"its form of opset {since} needs a newer onnx: pip install -U onnx")
    return schema


def entry_of(schema: Any) -> list[Any]:
    """What the table holds of one of ONNX's own schemas: most fields of `schemas.Schema`."""
    codes = {f"tensor({name})": code for code, (name, _) in NAMES.items()}

    def operand(formal: Any) -> list[Any]:
        return [
            formal.name,
            formal.type_str if formal.is_homogeneous else None,
            sum(1 << codes[name] for name in formal.types if name in codes),
            formal.option == type(formal.option).Optional,
            all(name in codes for name in formal.types),
        ]

    attributes = sorted(schema.attributes.items())
    return [
        [*map(operand, schema.inputs)],
        [*map(operand, schema.outputs)],
        [schema.min_input, schema.max_input],
        [schema.min_output, schema.max_output],
        {name: int(each.type) for name, each in attributes},
        [name for name, each in attributes if each.required],
    ]
