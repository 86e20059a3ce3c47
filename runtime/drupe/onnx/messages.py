"""ONNX's protobuf messages, with only the fields that Drupe reads, and without the onnx package.

scripts/models/onnx_tables.py lists those fields, and writes the definitions into `tables`.
"""

import os
from typing import Any, TypeAlias

from .._collector import importing

try:
    with importing():
        from google.protobuf.descriptor_pool import DescriptorPool
        from google.protobuf.message import DecodeError
        from google.protobuf.message_factory import GetMessageClass
except ImportError as error:
    raise ImportError("reading an ONNX model needs: pip install 'drupe[onnx]'") from error

__all__ = ["Attribute", "DecodeError", "Function", "Model", "Proto", "Tensor", "read_table"]

Proto: TypeAlias = Any


def read_table(name: str) -> bytes:
    with open(os.path.join(os.path.dirname(__file__), "tables", name), "rb") as file:
        return file.read()


_POOL = DescriptorPool()  # not the default one, in which the onnx package has the same names
_POOL.AddSerializedFile(read_table("messages.binpb"))
Attribute, Function, Model, Tensor = (
    GetMessageClass(_POOL.FindMessageTypeByName(f"onnx.{name}Proto"))
    for name in ("Attribute", "Function", "Model", "Tensor")
)
