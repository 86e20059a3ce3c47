"""Every kernel against its twin. DRUPE_TEST_BOCHS=1 emulates even what this CPU could run."""

import os
import platform
import re
from dataclasses import replace
from pathlib import Path

import pytest

from drupe_gen.catalog import FAMILIES
from drupe_gen.checker import Checker
from drupe_gen.isa import ISAS
from drupe_gen.model import Turns
from drupe_gen.review import checking, mutation
from drupe_gen.review.rewrite import joined, lines_of

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels are x86's")

ROOT = Path(__file__).resolve().parents[2]
EMULATE = os.environ.get("DRUPE_TEST_BOCHS") == "1"


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    return Checker(ROOT / "templates", tmp_path_factory.mktemp("checker"))


@pytest.fixture(scope="module")
def kernels():
    return checking.select({path.name: path.read_text() for path in ROOT.glob("build/*.S")}, bool)


@pytest.mark.parametrize("target", ISAS, ids=lambda isa: isa.name)
def test_every_kernel_matches_its_twin_and_all_its_code_and_turns_run(checker, kernels, target):
    subjects = [subject for subject in kernels.subjects if subject.isa == target]
    results = checking.check(checker, subjects, kernels.routines, emulate=EMULATE)
    declared = {kernel.name for family in FAMILIES for kernel in family.kernels(target)}
    assert {result.verdict.subject.name for result in results} == declared
    findings = {
        result.verdict.subject.name: found
        for result in results
        if (found := result.verdict.fault or result.missing_turns or result.unexecuted[:1])
    }
    assert not findings


def named(kernels, name):
    return next(subject for subject in kernels.subjects if subject.name == name)


def broken(kernels, name, old, new, symbol="broken"):
    """That kernel, with one fault put into it."""
    text, changes = re.subn(old, new, joined([lines_of(kernels.routines[name], symbol)]), count=1)
    assert changes == 1
    return replace(named(kernels, name), listing=text, symbol=symbol)


FAULTS = [
    ("vmulps", "vaddps", "differs from its twin"),
    ("vzeroupper", "vzeroupper; mov r15, 0", "callee-saved"),
    ("vzeroupper", "nop", "without vzeroupper"),
    ("vzeroupper", "vzeroupper; not qword ptr [rsp + 8]", "stack"),
    ("vzeroupper", "vzeroupper; std", "direction flag"),
    ("vzeroupper", "vzeroupper; push 0x7f80; ldmxcsr [rsp]; pop rax", "MXCSR"),
    ("vzeroupper", "ud2", "illegal instruction"),
    ("vzeroupper", "1: jmp 1b", "did not return"),
    ("vzeroupper", "xor eax, eax; mov eax, [rax + 64]", "bad access at address 0x40"),
    ("vzeroupper", "xor esp, esp", "bad access|took the checker down"),
]
TAIL_FAULTS = {
    "avx2": [(r"vmaskmovps (ymm\d+), ymm\d+,", r"vmovups \1,", "bad access")],
    "avx512": [
        (r"(vmovups \[.*\{k1\}), zmm\d+", r"\1, zmm31", "differs from"),
        (r"\{k1\}\{z\}", "", "bad access"),
        (r"(vmovups \[.*)\{k1\}", r"\1", "bad access|differs from"),
    ],
}


@pytest.mark.parametrize("isa", TAIL_FAULTS)
def test_broken_kernels_are_caught_and_do_not_spoil_the_next(checker, kernels, isa):
    name, faults = f"f32_binary_mul_{isa}", FAULTS + TAIL_FAULTS[isa]
    variants = [broken(kernels, name, *fault[:2], f"broken{i}") for i, fault in enumerate(faults)]
    *caught, last = checker.check([*variants, named(kernels, name)], emulate=EMULATE)
    for verdict, (_, new, complaint) in zip(caught, faults, strict=True):
        assert re.search(complaint, verdict.fault), new
    assert not last.fault


ROW_OFFSET = r"mov rax, (\[r11 \+ r10\*8\])"
SUBTLE_FAULTS = {
    "a third tile": ("f32_gemm_6x16_avx2", r"add (qword ptr \[rsp - \d+\], 6)", r"mov \1"),
    "an offset of 32 bits": ("f32_gemm_6x16_avx2", ROW_OFFSET, r"mov eax, \1"),
    "a signed one": ("f32_gemm_6x16_avx2", ROW_OFFSET, r"movsxd rax, dword ptr \1"),
    "a stride of 32 bits": (
        "f32_gemv_2x16_avx2",
        r"mov r(\d+), qword (ptr \[rdi \+ 48)",
        r"mov r\1d, dword \2",
    ),
    "a coefficient": ("f32_eltwise_exp_avx2", "0x3e2aaa70", "0x3e2aab40"),
}


def test_faults_that_need_a_third_turn_a_far_offset_or_a_tight_bound(checker, kernels):
    faults = enumerate(SUBTLE_FAULTS.values())
    variants = [broken(kernels, *fault, f"broken{i}") for i, fault in faults]
    found = dict(zip(SUBTLE_FAULTS, checker.check(variants, emulate=EMULATE), strict=True))
    assert re.match(r"differs from its twin: c\[\d+\] is", found["a third tile"].fault)
    assert "tiles=3" in found["a third tile"].arguments
    for name in ("an offset of 32 bits", "a signed one", "a stride of 32 bits"):
        assert "bad access" in found[name].fault
        assert "5GiB" in found[name].arguments
    assert re.match("exceeds its error bound.* the bound is 1.5", found["a coefficient"].fault)
    assert 1.5 < found["a coefficient"].worst_ulps < 4


@pytest.mark.parametrize("isa", TAIL_FAULTS)
def test_a_mask_that_loses_its_lowest_bit_is_caught(checker, kernels, isa):
    masks = dict.fromkeys(("fold_magnitudes", "row_fold_magnitudes"), 0x7FFFFFFF)
    masks |= dict.fromkeys(("moments_rows", "batch_correlate_first"), 0xFFFFFFFF)
    variants = [
        broken(kernels, f"f32_{stem}_{isa}", f"4, {mask:#x}", f"4, {mask - 1:#x}", stem)
        for stem, mask in masks.items()
    ]
    for verdict in checker.check(variants, trials=512, emulate=EMULATE):
        assert "differs from its twin" in verdict.fault, verdict.subject.name


def test_every_distance_is_declared_as_a_stride():
    fields = {(family.name, field) for family in FAMILIES for field in family.args.fields}
    assert not [
        (family, field.name)
        for family, field in fields
        if field.ctype == "int64_t" and re.search(r"\bfrom (one|an?) .* to ", field.doc)
        if not field.is_stride
    ]


def test_turns_are_measured_and_a_gap_must_be_declared(checker, kernels):
    """The case gives its one loop so many steps, in turn."""

    def variant(number, steps, **turns):
        source = f"""void case{number}(const trial *t) {{
            peak_args a = {{small_integers(96), (int[]){{{steps}}}[t->tail % 3], 2}};
            COMPARE(a, SAME_VALUE);
        }}"""
        peak = named(kernels, "f32_peak_avx2")
        listing = joined([lines_of(kernels.routines[peak.name], f"peak{number}")])
        changes = {"listing": listing, "symbol": f"peak{number}", "case": f"case{number}"}
        return replace(peak, source=source, turns=turns, **changes)

    variants = [
        variant(0, "1, 2, 9", step=Turns(least=1)),
        variant(1, "1, 2, 9"),
        variant(2, "1, 2, 2", step=Turns(least=1)),
        variant(3, "1, 2, 2", step=Turns(1, 2)),
        variant(4, "3, 4, 5", step=Turns(least=1)),
    ]
    results = checking.check(checker, variants, kernels.routines)
    gaps = [[text.removeprefix("the loop step ") for text in r.missing_turns] for r in results]
    assert gaps == [
        [],
        ["never ran 0 turns"],
        ["never ran 3 or more turns"],
        [],
        ["never ran 1 or 2 turns"],
    ]
    assert [result.has_passed for result in results] == [not gap for gap in gaps]


def test_a_seed_replays(checker, kernels):
    wrong = broken(kernels, "f32_binary_mul_avx2", "vmulps", "vaddps")
    first, again, other = (checker.check([wrong], seed=seed)[0].fault for seed in (7, 7, 8))
    assert first == again != other


def test_a_family_without_cases_fails(checker, kernels):
    bare = replace(named(kernels, "f32_binary_mul_avx2"), case="check_unwritten")
    assert "was never run" in checker.check([bare])[0].fault


def test_a_sample_of_mutants_is_caught(checker, kernels):
    """Of those that every CPU runs. scripts/mutate takes as many as one likes, of all kernels."""
    plain = [s for s in kernels.subjects if s.isa.name == "avx2" and not s.features]
    mutants = mutation.sample(replace(kernels, subjects=plain), per_case=4, seed=1)
    outcomes = mutation.judge(checker, mutants, effort=2)
    missed = [str(m) for m, outcome in zip(mutants, outcomes, strict=True) if outcome == "missed"]
    assert {mutant.kind for mutant in mutants} == set(mutation.KINDS)
    assert outcomes.count("caught") > 0.7 * len(mutants)
    assert len(missed) <= outcomes.count("caught") // 50, missed


def test_bochs_gets_a_stand_in_for_what_it_runs_wrongly(checker, kernels):
    subject = next(
        each for each in kernels.subjects if each.name == "bf16_rounding_gemm_8x32_avx512"
    )
    assert "vcvtne2ps2bf16" in subject.listing
    assert not checker.check([subject], emulate=True)[0].fault
