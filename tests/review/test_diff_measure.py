"""`drupe diff --measure` on real kernels, right and wrong."""

import re
import shutil
from operator import itemgetter

import pytest

from drupe_gen.catalog import FAMILIES
from drupe_gen.isa import ISAS
from drupe_gen.review import mca, measure
from drupe_gen.review.workloads import WORKLOADS
from support.review_support import DOT, HAS_AVX2, ROOT, Program

pytestmark = pytest.mark.skipif(not HAS_AVX2, reason="this CPU has no AVX2")


@pytest.fixture
def drupe(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(mca, "find_mca", lambda: None)
    monkeypatch.setattr(measure, "_ROUNDS", 5)
    return Program(tmp_path, capsys)


def kernel_text(family, name):
    listing = (ROOT / f"build/{family}_{name.rpartition('_')[2]}.S").read_text()
    return re.search(rf"^# {name},.*?(?=^# \w+, emitted|\Z)", listing, re.MULTILINE | re.DOTALL)[0]


def ending_with(text, lines):
    return text.replace("    ret\n", f"    {lines}\n    ret\n")


def test_every_workload_runs_its_family_and_sees_its_results(drupe):
    assert set(WORKLOADS) == {family.name for family in FAMILIES}
    texts = {
        kernel.name: kernel_text(family.name, kernel.name)
        for family in FAMILIES
        for isa in ISAS
        for kernel in itemgetter(0, -1)(list(family.kernels(isa)))
        if measure._FEATURES[isa.name] <= measure._cpu_features()
    }
    old = "".join(texts.values())
    same = drupe.changes(old, ending_with(old, "nop"), "--measure")
    assert {k["name"]: k["measured"]["agrees"] for k in same} == dict.fromkeys(texts, True)
    assert all(k["measured"]["old_ns"] > 0 < k["measured"]["ratio"] for k in same)

    idle = drupe.changes(old, re.sub(r"(?m)^(\w+:)$", r"\1 ret", old), "--measure")
    assert {k["name"] for k in idle if "results differ" in k["measured"]["detail"]} == set(texts)


def test_wrong_kernels_are_caught_and_the_rest_are_still_measured(drupe, monkeypatch):
    monkeypatch.setattr(measure, "_PATIENCE_S", 2)
    old = [kernel_text("f32_gemm", f"f32_gemm_{rows}x16_avx2") for rows in range(1, 6)]
    new = [
        old[0].replace("vmaxps", "vminps"),
        ending_with(old[1], "ud2"),
        ending_with(old[2], "xor r15d, r15d"),
        ending_with(old[3], ".Lforever: jmp .Lforever"),
        ending_with(old[4], "nop"),
    ]
    kernels = drupe.changes("".join(old), "".join(new), "--measure")
    found = {int(kernel["name"][9]): kernel for kernel in kernels}
    assert found[1]["regressions"][0].startswith("results differ: c[")
    assert found[2]["regressions"][0] == "the new kernel crashed (Illegal instruction)"
    assert found[3]["regressions"][0] == "clobbers a callee-saved register"
    assert found[4]["regressions"][0] == "the new kernel did not return within 2 s"
    assert kernels[-1] is found[5]
    assert found[5]["measured"]["agrees"]


def test_what_cannot_be_measured_is_said(drupe, monkeypatch):
    monkeypatch.setattr(measure, "_cpu_features", set)
    old = DOT + kernel_text("f32_gemm", "f32_gemm_1x8_avx2")
    new = ending_with(old, "nop") + kernel_text("f32_gemm", "f32_gemm_2x8_avx2")
    text = drupe.run("diff", *drupe.folders(old, new), "--measure")
    assert "Ran 0 kernels" in text
    assert "Not measured (no family declares it, so its arguments are unknown): dot." in text
    assert "Not measured (this CPU has no avx2): f32_gemm_1x8_avx2." in text
    assert "Not measured (only one side has it): f32_gemm_2x8_avx2." in text


def test_each_side_gets_the_arguments_that_its_own_generator_declares(drupe):
    """On the new side, the fields a and b have changed places."""
    old = kernel_text("f32_gemm", "f32_gemm_2x8_avx2")
    new = re.sub(r"\[rdi( \+ 8)?\]", lambda use: "[rdi]" if use[1] else "[rdi + 8]", old)
    folders = drupe.folders(old, new)
    generator = shutil.copytree(ROOT / "gen", folders[1].parent / "gen")
    family = generator / "drupe_gen/families/gemm.py"
    exchanged = re.sub('"([ab])",', lambda f: '"b",' if f[1] == "a" else '"a",', family.read_text())
    family.write_text(exchanged)
    assert drupe.kernels(*folders, "--measure")[0]["measured"]["agrees"]
