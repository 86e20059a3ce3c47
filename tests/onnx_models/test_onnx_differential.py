"""Every operator that loads gives what ONNX Runtime gives, on random valid nodes.

The schemas say what must be covered: each opset that changed an operator, each attribute, input
and dtype. An operator must be refused if it has no recipe in support/onnx_draws, and no cases in
support/onnx_fused_cases.py.
DRUPE_TEST_SEEDS=N draws everything N times over.
"""

import os
import zlib

import ml_dtypes
import numpy as np
import onnx
import pytest

import drupe
from drupe.program.dtypes import LIBRARY_NAMES
from support.onnx_draws import RECIPES
from support.onnx_draws.draw import Container, Draw, is_float
from support.onnx_draws.forms import FORMS
from support.onnx_draws.peers import NoAnswer, expected, model_of
from support.onnx_fused_cases import CASES

SEEDS = range(int(os.environ.get("DRUPE_TEST_SEEDS", "1")))
MOST_TRIES = 300


def assert_close(got, wanted, draw):
    if isinstance(wanted, list):
        assert isinstance(got, list) and len(got) == len(wanted)
        for one, other in zip(got, wanted, strict=True):
            assert_close(one, other, draw)
        return
    if not isinstance(wanted, np.ndarray):  # a map, or an empty optional
        assert got == wanted
        return
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if not wanted.dtype.hasobject and got.tobytes() == wanted.tobytes():
        return
    if draw.is_random:
        got, wanted = got.astype(float), wanted.astype(float)
        spread = 0.12 * wanted.std()
        assert abs(got.mean() - wanted.mean()) <= spread and abs(got.std() - wanted.std()) <= spread
    elif wanted.dtype.kind == "c":
        assert_close(np.stack([got.real, got.imag]), np.stack([wanted.real, wanted.imag]), draw)
    elif is_float(wanted.dtype):
        halves = [each for each in (wanted.dtype, *draw.types.values()) if is_float(each)]
        rounding = [2 * ml_dtypes.finfo(each).eps for each in halves if each.itemsize == 2]
        share = float(max([draw.tolerance, *rounding]))
        got, wanted = got.astype(float), wanted.astype(float)
        size = np.median(abs(wanted[np.isfinite(wanted)])) if np.isfinite(wanted).any() else 0
        assert np.isclose(got, wanted, share, share * max(size, 0.1), equal_nan=True).all()
    elif draw.steps:
        differences = abs(got.astype(int) - wanted.astype(int))
        assert differences.max(initial=0) <= draw.steps
        assert np.count_nonzero(differences) <= 2 + differences.size / 8
    else:
        assert np.array_equal(got, wanted)


def check(draw, results, both=True):
    """Once with every input given, and once with some stored; or else one of the two."""
    count, first = len(draw.inputs), draw.inputs[0] if draw.inputs else None
    some = range(1, count) if count > 1 and draw.chance(0.6) else draw.numbers(0, count, count + 1)
    can_hide = draw.can_hide and type(first) is np.ndarray and first.dtype.isbuiltin == 1
    can_hide = can_hide and not draw.refused and (draw.form.domain or draw.version >= 11)
    ways = [*dict.fromkeys([((), False), (tuple(some), bool(can_hide and draw.chance(0.15)))])]
    for stored, hidden in ways if both else [draw.pick(*ways)]:
        made, feeds = model_of(draw, stored, results if draw.chance(0.7) else None, hidden)
        got = None
        try:
            if draw.refused:
                with pytest.raises(drupe.Unsupported, match=draw.op):
                    drupe.load(made.SerializeToString()).run(feeds)
                continue
            got = [*drupe.load(made.SerializeToString()).run(feeds).values()]
            assert_close(got, results, draw)
        except BaseException as error:
            error.add_note(onnx.printer.to_text(made))
            error.add_note(f"feeds: {[getattr(x, 'value', x) for x in draw.inputs]}")
            error.add_note(f"got: {got}\nexpected: {results}")
            raise


def covered(draw, results):
    """What a case has shown: its attributes and their values, its inputs, and its dtypes."""
    form = draw.form
    shown = {("attribute", name) for name in draw.attributes}
    shown |= {("value", *each) for each in draw.attributes.items() if type(each[1]) in (int, str)}
    for operands, values in ((form.inputs, draw.inputs), (form.outputs, results or ())):
        for operand, value in zip(operands + operands[-1:] * len(values), values, strict=False):
            if isinstance(value, np.ndarray | Container):
                shown |= {("input", operand.name), (operand.variable, value.dtype)}
    if draw.refused:
        return shown | {*draw.types.items()}
    return shown | {(variable, draw.types[variable]) for variable in draw.asked}


def run_cases(recipe, form, rng, wanted, least, focus=None):
    """Draws until so many cases have run, and have shown all that is wanted."""
    shown, reason = set(), None
    for _ in range(MOST_TRIES):
        draw = Draw(form, rng, focus)
        try:
            with np.errstate(all="ignore"):
                draw.finish(recipe(draw))
                results = None if draw.refused else expected(draw)
        except NoAnswer as error:
            reason = error
            continue
        if not focus:
            wanted |= {("value", *each) for each in draw.choices}
        news = covered(draw, results) - shown
        if least > 0 or news & wanted:
            # In a dtype that the library lacks, the operator's NumPy form runs either way.
            check(draw, results, both=not focus or bool(LIBRARY_NAMES[focus[1]]))
            shown, least = shown | news, least - 1
        if least <= 0 and wanted <= shown:
            return shown
    pytest.fail(
        f"no case of opset {form.version} ran with {wanted - shown}; the peer said {reason}"
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", sorted(RECIPES.keys() & FORMS.keys()))
def test_an_operator_agrees_with_its_peer(name, seed):
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    (recipe, cases), forms, shown = RECIPES[name], FORMS[name], set()
    for form in forms:
        wanted = {("attribute", each) for each in form.attributes}
        wanted |= {("input", each.name) for each in form.inputs}
        shown |= run_cases(recipe, form, rng, wanted, cases)
    # Each dtype, in one of the forms that allow it.
    for index in rng.permutation(len(forms)):
        for variable in forms[index].types:
            for focus in ((variable, dtype) for dtype in forms[index].dtypes(variable)):
                if focus not in shown:
                    shown |= run_cases(recipe, forms[index], rng, {focus}, 1, focus)


def test_an_operator_with_no_recipe_is_refused():
    for name in FORMS.keys() - RECIPES.keys() - CASES.keys():
        for form in FORMS[name]:
            made, _ = model_of(Draw(form, np.random.default_rng(0)))
            with pytest.raises(drupe.Unsupported, match=f"{form.op} .*(no such|not offered)"):
                drupe.load(made.SerializeToString())
