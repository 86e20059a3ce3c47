"""Makes one step of a product, a softmax of its result, and a product by that.

`spellings.py` finds the steps, and `operands.py` spares the copies around them.
"""

from ...steps import MatMul, Softmax, Step
from ..uses import Uses
from .operands import read_in_place
from .spellings import attention_ending_in


def fuse_attention(steps: list[Step], uses: Uses) -> list[Step]:
    if Softmax not in map(type, steps):
        return steps
    made: dict[Step, Step] = {}
    dropped: set[Step] = set()
    for step in steps:
        attention = attention_ending_in(step, uses) if type(step) is MatMul else None
        if attention and read_in_place(attention, uses, dropped):
            made[step] = attention
    return [made.get(step, step) for step in steps if step not in dropped] if made else steps
