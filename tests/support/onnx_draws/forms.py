"""Each operator's forms, one for each opset that changed it. ONNX Runtime has its own schemas."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import onnx
from onnxruntime.capi._pybind_state import get_all_operator_schema

OLDEST_OPSET = 7
DTYPES = {
    onnx.TensorProto.DataType.Name(code).lower(): np.dtype(
        onnx.helper.tensor_dtype_to_np_dtype(code)
    )
    for code in onnx.helper.get_all_tensor_dtypes()
}


class Operand(NamedTuple):
    name: str
    variable: str  # operands with the same one have the same type
    optional: bool


class Form(NamedTuple):
    domain: str
    op: str
    version: int
    inputs: list[Operand]  # the last stands for any further ones
    outputs: list[Operand]
    types: dict[str, list[str]]  # of each variable, such as "seq(tensor(float))"
    attributes: dict[str, int]  # their types
    required: set[str]

    @property
    def name(self):
        return f"{self.domain}.{self.op}".lstrip(".")

    def dtypes(self, variable):
        """Of the elements, whether they are in a tensor, a sequence or a map."""
        names = {re.findall(r"\w+", each)[-1] for each in self.types[variable]}
        return [DTYPES[name] for name in sorted(names) if name in DTYPES]


def _form(schema, spelling):
    def operands(formals):
        return [Operand(f.name, getattr(f, spelling), f.option.name == "Optional") for f in formals]

    return Form(
        schema.domain,
        schema.name,
        schema.since_version if schema.domain else max(schema.since_version, OLDEST_OPSET),
        operands(schema.inputs),
        operands(schema.outputs),
        {getattr(f, spelling): sorted(f.types) for f in (*schema.inputs, *schema.outputs)},
        {name: int(each.type) for name, each in schema.attributes.items()},
        {name for name, each in schema.attributes.items() if each.required},
    )


def _all_forms():
    # In the main domain, ONNX Runtime's own operators are all of opset 1.
    schemas = [
        (s, "typeStr") for s in get_all_operator_schema() if s.domain or s.since_version == 1
    ]
    schemas += [(s, "type_str") for s in onnx.defs.get_all_schemas_with_history()]
    found = defaultdict(dict)
    for schema, spelling in sorted(schemas, key=lambda each: each[0].since_version):
        form = _form(schema, spelling)
        found[form.name][form.version] = form
    return {name: [forms[v] for v in sorted(forms)] for name, forms in sorted(found.items())}


FORMS = _all_forms()  # by the operator's name, after its domain if it has one
