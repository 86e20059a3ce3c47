"""Every kernel against its twin. DRUPE_TEST_BOCHS=1 emulates even what this CPU could run."""

import os
import platform
import re
from dataclasses import replace
from pathlib import Path

import pytest

from drupe_gen.catalog import FAMILIES
from drupe_gen.checker import Checker, catalog_subjects
from drupe_gen.isa import ISAS

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels are x86's")

ROOT = Path(__file__).resolve().parents[2]
EMULATE = os.environ.get("DRUPE_TEST_BOCHS") == "1"


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    return Checker(ROOT / "templates", tmp_path_factory.mktemp("checker"))


@pytest.fixture(scope="module")
def subjects():
    return {s.name: s for s in catalog_subjects(p.read_text() for p in ROOT.glob("build/*.S"))}


@pytest.mark.parametrize("target", ISAS, ids=lambda isa: isa.name)
def test_every_kernel_runs_and_matches_its_twin(checker, subjects, target):
    names = [kernel.name for family in FAMILIES for kernel in family.kernels(target)]
    verdicts = checker.check([subjects[name] for name in names], emulate=EMULATE)
    assert len(verdicts) == len(names)
    assert not [f"{v.subject.name} {v.fault}" for v in verdicts if v.fault]


def broken(subject, old, new, suffix="broken"):
    """The subject, with one fault put into its listing."""
    head, label, rest = subject.listing.partition(f"\n{subject.name}:")
    rest, changes = re.subn(old, new, rest, count=1)
    assert changes == 1
    text = re.sub(rf"\.globl (?!{subject.name}\b)", ".local ", head + label + rest)
    return subject.variant(text, suffix)


FAULTS = [
    ("vmulps", "vaddps", "differs from its twin"),
    ("vzeroupper", "vzeroupper; mov r15, 0", "callee-saved"),
    ("vzeroupper", "nop", "without vzeroupper"),
    ("vzeroupper", "vzeroupper; not qword ptr [rsp + 8]", "stack"),
    ("vzeroupper", "vzeroupper; std", "direction flag"),
    ("vzeroupper", "vzeroupper; push 0x7f80; ldmxcsr [rsp]; pop rax", "MXCSR"),
    ("vzeroupper", "ud2", "illegal instruction"),
    ("vzeroupper", "1: jmp 1b", "did not return"),
    ("vzeroupper", "xor eax, eax; mov eax, [rax + 64]", "bad access at 0x40"),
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
def test_broken_kernels_are_caught_and_do_not_spoil_the_next(checker, subjects, isa):
    sound, faults = subjects[f"f32_binary_mul_{isa}"], FAULTS + TAIL_FAULTS[isa]
    variants = [broken(sound, old, new, i) for i, (old, new, _) in enumerate(faults)]
    *caught, last = checker.check([*variants, sound], emulate=EMULATE)
    for verdict, (_, new, complaint) in zip(caught, faults, strict=True):
        assert re.search(complaint, verdict.fault), new
    assert not last.fault


def test_a_seed_replays(checker, subjects):
    wrong = broken(subjects["f32_binary_mul_avx2"], "vmulps", "vaddps")
    first, again, other = (checker.check([wrong], seed=seed)[0].fault for seed in (7, 7, 8))
    assert first == again != other


def test_a_family_without_cases_fails(checker, subjects):
    bare = replace(subjects["f32_binary_mul_avx2"], case="check_unwritten")
    assert "was never run" in checker.check([bare])[0].fault
