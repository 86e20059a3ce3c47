"""The assembler that the emitters write to, and its helpers."""

from .. import require_peachpy

require_peachpy()
