"""`drupe diff --measure` and `drupe check` on real kernels, right and wrong."""

import re
import shutil

import pytest

from drupe.cli import main
from drupe_gen.checker import bochs, subjects
from drupe_gen.listings import kernel_text
from drupe_gen.review import mca, measure
from support.review_support import DOT, HAS_AVX2, HEAD, ROOT, Program, write_files

pytestmark = pytest.mark.skipif(not HAS_AVX2, reason="this CPU has no AVX2")


@pytest.fixture
def drupe(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(mca, "find_mca", lambda: None)
    monkeypatch.setattr(measure, "_RETRIES", 0)
    return Program(tmp_path, capsys)


def gemm(tile):
    return kernel_text((ROOT / "build/f32_gemm_avx2.S").read_text(), f"f32_gemm_{tile}_avx2")


def ending_with(text, lines):
    return text.replace("    ret\n", f"    {lines}\n    ret\n")


def test_wrong_kernels_are_caught_and_the_rest_are_still_measured(drupe):
    old = [gemm(f"{rows}x16") for rows in range(1, 6)]
    new = [
        old[0].replace("vmovlps", "vmovhps"),  # only some tails come here
        ending_with(old[1], "ud2"),
        ending_with(old[2], "xor r15d, r15d"),
        ending_with(old[3], ".Lforever: jmp .Lforever"),
        ending_with(old[4], "nop"),
    ]
    kernels = drupe.changes("".join(old), "".join(new), "--measure")
    found = {int(kernel["name"][9]): kernel for kernel in kernels}
    for rows, fault in enumerate(("differs", "illegal", "callee-saved", "did not return"), 1):
        assert fault in found[rows]["regressions"][0]
    assert kernels[-1] is found[5]
    assert found[5]["measured"]["agrees"]


def test_the_gate_stops_a_function_past_its_bound_and_lets_its_mending_through(drupe):
    listing = (ROOT / "build/f32_eltwise_avx2.S").read_text()
    right = HEAD + kernel_text(listing, "f32_eltwise_exp_avx2")
    folders = drupe.folders(right, right.replace("0x3e2aaa70", "0x3e2aac40"))
    text = drupe.run("diff", *folders, "--fail-on", "wrong,slower", status=1)
    assert "constant 0.16666579 → 0.1666727" in text
    assert re.search(r" 0\.\d\d→5\.\d\d +differs +the new kernel exceeds its error bound", text)
    replay = re.search("To repeat the failure of .*: drupe (.*)", text)[1].split()
    assert re.search(r"data\[\d+\] is .* for x = .*", text)[0] in drupe.run(*replay, status=1)
    assert "mended" in drupe.run("diff", *folders[::-1], "--fail-on", "wrong")


def test_a_gate_names_the_kernels_that_it_did_not_run(drupe, capsys):
    old = DOT + gemm("1x8")
    folders = [*map(str, drupe.folders(old, ending_with(old, "ud2")))]
    for option, names in (("--no-measure", "dot, f32_gemm_1x8_avx2"), ("--only=dot", "dot")):
        assert main(["diff", *folders, "--fail-on=wrong", option]) == 0
        assert capsys.readouterr().err == f"not run, so their results are unknown: {names}\n"


def test_a_loop_that_lacks_a_count_of_turns_fails_the_check(drupe):
    once = "mov eax, 1; .Lonce: dec eax; jnz .Lonce"
    folder = write_files(drupe.folder, HEAD + ending_with(gemm("1x8"), once))
    assert ".Lonce never ran 0, 2, or 3 or more turns" in drupe.run("check", folder, status=1)


def test_every_loop_is_rated_and_timed(drupe):
    old = gemm("6x16")
    chain = "    lfence\n" + "    vsqrtpd xmm15, xmm15\n" * 40
    new = old.replace(".spread:\n", f".spread:\n{chain}")
    (kernel,) = drupe.changes(old, new, "--measure")
    timed = {loop["loop"]: loop for loop in kernel["measured"]["loops"]}
    assert timed.keys() >= {"tile", "pair", "dense", "spread", "step", "masked_step"}
    assert timed["spread"]["share"] > 0.5 < timed["dense"]["share"]
    assert timed["spread"]["ratio"] > 2  # it is many times slower, whatever else the machine does
    assert any("longer in spread" in regression for regression in kernel["regressions"])
    assert kernel["loop_costs"]["spread"] > 1.3


def test_changed_instructions_that_never_ran_are_named(drupe):
    old = gemm("1x8")
    new = ending_with(old, "jmp .Lover; int3; .Lover:")
    text = drupe.run("diff", *drupe.folders(old, new), "--fail-on=untested", status=1)
    assert re.search(r"Changed but never executed, in f32_gemm_1x8_avx2: line \d+: int3\.", text)


def test_what_cannot_be_measured_is_said(drupe, monkeypatch):
    monkeypatch.setattr(subjects, "cpu_flags", frozenset)
    monkeypatch.setattr(bochs, "is_at_hand", lambda **_: False)
    old = DOT + gemm("1x8")
    text = drupe.run(
        "diff", *drupe.folders(old + gemm("2x8"), ending_with(old, "nop")), "--measure"
    )
    assert "Ran 0 kernels" in text
    assert "Not measured (no family declares it, so its arguments are unknown): dot." in text
    assert "fetches an emulator): f32_gemm_1x8_avx2." in text
    assert "Not measured (only the old side has it): f32_gemm_2x8_avx2." in text


def test_each_side_gets_the_arguments_that_its_own_generator_declares(drupe):
    """On the new side, the fields a and b have changed places."""
    old = gemm("2x8")
    new = re.sub(r"\[rdi( \+ 8)?\]", lambda use: "[rdi]" if use[1] else "[rdi + 8]", old)
    folders = drupe.folders(old, new)
    generator = shutil.copytree(ROOT / "gen", folders[1].parent / "gen")
    family = generator / "drupe_gen/families/gemm.py"
    exchanged = re.sub('"([ab])",', lambda f: '"b",' if f[1] == "a" else '"a",', family.read_text())
    family.write_text(exchanged)
    measured = drupe.kernels(*folders, "--measure")[0]["measured"]
    assert measured["agrees"] and measured["loops"]


def test_check_takes_a_folder_and_says_how_to_replay(drupe):
    listing = HEAD + gemm("1x8") + gemm("2x8").replace("vmaxps", "vminps") + DOT
    folder = write_files(drupe.folder, listing)
    assert drupe.run("check", folder, "*1x8*") == "1 of 1 kernel passed\n"
    *failure, unknown, tally = drupe.run("check", "--from", folder, status=1).splitlines()
    summary, arguments, replay = failure
    assert summary.startswith("FAIL f32_gemm_2x8_avx2 differs from its twin")
    assert re.search(r": c\[\d+\] is -?\d+, not -?\d+ \(trial \d+\)$", summary)
    assert re.search(r"a=<\d+ of f32>, .* a_rows=\[\d+.* tiles=\d, .* lower=-?\d+,", arguments)
    assert unknown.startswith("FAIL dot cannot be checked")
    assert tally == "1 of 3 kernels passed"
    assert drupe.run(*replay.split()[2:], status=1).splitlines()[:3] == failure
    assert "no kernel matches" in drupe.refusal("check", folder, "nope")
    assert "--trials must be" in drupe.refusal("check", "--trials", "0")
    write_files(folder, HEAD + gemm("1x8").replace("vmaxps", "vmaxpz"))
    assert re.search(r"a\.S:\d+: cannot assemble 'vmaxpz", drupe.refusal("check", folder))
