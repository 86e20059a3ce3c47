"""ONNX's own node tests, for every operator that the library, the importer or NumPy computes."""

import pytest

from drupe.graph.operators import all_records
from drupe.onnx import importer, schemas
from support.onnx_node_cases import DISPUTED, cases_of, check

_NO_CASES = {"MaxRoiPool", "Multinomial", "Optional", "ConcatFromSequence"}
_NO_CASES |= {f"Sequence{each}" for each in ("At", "Construct", "Empty", "Erase", "Length")}
_NO_CASES |= {op for op in all_records() if op.startswith("Random")}
_SLOW_TO_MAKE = {"Attention", "CastLike"}
CLAIMED = sorted(
    op
    for op in {*all_records(), *importer.RULES, *importer.INLINED}
    if schemas.find(op) and op not in _NO_CASES | _SLOW_TO_MAKE
)


@pytest.fixture(scope="module")
def cases():
    return cases_of(CLAIMED)


@pytest.mark.parametrize("op", CLAIMED)
def test_node_cases_pass(op, cases):
    assert cases[op], "the onnx package has no case for it"
    for case in cases[op]:
        for stored in () if case.name in DISPUTED else (False, True):
            try:
                check(case, stored)
            except Exception as error:
                error.add_note(f"in {case.name}, with stored={stored}")
                raise
