"""Every kernel against its twin. DRUPE_TEST_BOCHS=1 emulates even what this CPU could run."""

import copy
import os
import platform
import re

import pytest

from checker.run import ROOT, Checker
from drupe_gen.catalog import FAMILIES
from drupe_gen.isa import AVX2, AVX512, ISAS

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels are x86's")

EMULATE = os.environ.get("DRUPE_TEST_BOCHS") == "1"


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    return Checker(tmp_path_factory.mktemp("checker"))


@pytest.mark.parametrize("target", ISAS, ids=lambda isa: isa.name)
def test_every_kernel_runs_and_matches_its_twin(checker, target):
    report = checker.run(target, emulate=EMULATE)
    assert not report.failures, "\n".join(report.failures)
    assert report.passed == [k.name for family in FAMILIES for k in family.kernels(target)]


def run_broken(checker, folder, target, old, new, **options):
    """Checks the kernel of `mul`, with one fault put into its listing."""
    listing = f"f32_binary_{target.name}.S"
    head, label, rest = (
        (ROOT / "build" / listing).read_text().partition(f"\nf32_binary_mul_{target.name}:")
    )
    rest, changes = re.subn(old, new, rest, count=1)
    assert changes == 1
    (folder / listing).write_text(head + label + rest)
    broken = copy.copy(checker)
    broken.listings = {**checker.listings, listing: checker.assemble(folder / listing)}
    return broken.run(target, pattern="f32_binary_mul_*", emulate=EMULATE, **options)


FAULTS = {
    "wrong arithmetic": (AVX2, "vmulps", "vaddps", "differs from its twin"),
    "wrong in the tail": (AVX512, r"(vmovups \[.*\{k1\}), zmm\d+", r"\1, zmm31", "differs from"),
    "reads too far": (AVX2, r"vmaskmovps (ymm\d+), ymm\d+,", r"vmovups \1,", "bad access"),
    "reads too far, wide": (AVX512, r"\{k1\}\{z\}", "", "bad access"),
    "writes too far": (AVX512, r"(vmovups \[.*)\{k1\}", r"\1", "bad access|differs from"),
    "clobbers": (AVX2, "vzeroupper", "vzeroupper; mov r15, 0", "callee-saved"),
    "dirty upper halves": (AVX2, "vzeroupper", "nop", "without vzeroupper"),
    "above the stack": (AVX2, "vzeroupper", "vzeroupper; not qword ptr [rsp + 8]", "stack"),
    "direction": (AVX2, "vzeroupper", "vzeroupper; std", "direction flag"),
    "rounding": (AVX2, "vzeroupper", "vzeroupper; push 0x7f80; ldmxcsr [rsp]; pop rax", "MXCSR"),
    "no such instruction": (AVX512, "vzeroupper", "ud2", "illegal instruction"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_kernel_is_caught(checker, tmp_path, fault):
    target, old, new, complaint = FAULTS[fault]
    report = run_broken(checker, tmp_path, target, old, new)
    assert not report.passed
    assert re.search(complaint, report.failures[0])


def test_a_seed_replays(checker, tmp_path):
    def complaint(seed):
        report = run_broken(checker, tmp_path, AVX2, "vmulps", "vaddps", seed=seed)
        return report.failures[0].partition("(replay")[0]

    assert complaint(7) == complaint(7) != complaint(8)


def test_a_family_without_cases_fails(checker):
    bare = copy.copy(checker)
    bare.cases = []
    report = bare.run(AVX2, pattern="f32_binary_mul_*")
    assert "was never run" in report.failures[0]
