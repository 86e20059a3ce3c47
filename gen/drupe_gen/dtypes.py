"""The one table of element types. The C enum, its sizes and its names all come from here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dtype:
    name: str
    size: int  # bytes
    ctype: str  # what holds one in C
    floating: bool


F32 = Dtype("f32", 4, "float", floating=True)
I32 = Dtype("i32", 4, "int32_t", floating=False)
BF16 = Dtype("bf16", 2, "uint16_t", floating=True)
F16 = Dtype("f16", 2, "uint16_t", floating=True)
I8 = Dtype("i8", 1, "int8_t", floating=False)
U8 = Dtype("u8", 1, "uint8_t", floating=False)
I64 = Dtype("i64", 8, "int64_t", floating=False)

# In the order of drupe_dtype, whose values are fixed: add types at the end only.
DTYPES = (F32, I32, BF16, F16, I8, U8, I64)
