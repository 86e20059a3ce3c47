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
    mutants = mutation.sample(replace(kernels, subjects=plain), per_case=6, seed=1)
    outcomes = mutation.judge(checker, mutants)
    missed = [str(m) for m, outcome in zip(mutants, outcomes, strict=True) if outcome == "missed"]
    assert {mutant.kind for mutant in mutants} == set(mutation.KINDS)
    assert outcomes.count("caught") > 0.75 * len(mutants)
    assert len(missed) <= outcomes.count("caught") // 99, missed
