"""What `drupe diff` calls identical, cosmetic and changed, and what it reads."""

import json
import random
import re
import shutil
import subprocess
import sys
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drupe_gen.errors import GenError
from drupe_gen.manifest import Sources
from drupe_gen.review import compare, machine_code, mca, sources
from drupe_gen.review.edits import find_edits, size
from drupe_gen.review.figures import profile
from drupe_gen.review.listing import read_listings
from support.review_support import DOT, HEAD, ROOT, Program, called, commit, git, swap, write_files


@pytest.fixture
def drupe(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setattr(mca, "find_mca", lambda: None)  # its tests are with the formats'
    return Program(tmp_path, capsys)


def before_end(lines):
    return DOT.replace("    pop rbx", f"{lines}\n    pop rbx")


IDENTICAL = {
    "crlf": DOT.replace("\n", "\r\n"),
    "cr": DOT.replace("\n", "\r"),
    "bom": f"\ufeff{DOT}",
    "utf16": DOT.encode("utf-16"),
    "latin1": f"# caf\xe9\n{DOT}".encode("latin-1"),
    "upper case": DOT.upper(),
    "tight": DOT.replace(", ", ",").replace(" + ", "+").replace("    ", ""),
    "loose": DOT.replace(" ", " \t\xa0").replace(":", " :").replace("\n", "  \n\n"),
    "comments": DOT.replace("# two products", "/* one\n# two */").replace("dec r9", "dec r9 // ;"),
    "one line": DOT.replace("32\n    add", "32; add").replace(
        "step:\n    # two products\n", "step:"
    ),
    "hexadecimal": DOT.replace("r8, 64", "r8, 0x40").replace("0x3f800000", "1065353216"),
    "synonyms": DOT.replace("jnz", "jne").replace("ymm2, [rbx]", "ymm2, ymmword ptr [rbx]"),
    "another file": {"b.S": HEAD + DOT, "manifest.json": "{"},
}
COSMETIC = {
    "vectors": swap(DOT, "ymm0 ymm1", "xmm0 xmm1"),
    "a free vector": swap(DOT, "ymm2 ymm15"),
    "general registers": swap(DOT, "r8 r9", "r8d r9d"),
    "a free general register": swap(DOT, "r9 rax", "r9d eax"),
    "callee-saved registers": swap(DOT, "rbx r12"),
    "a label": DOT.replace(".Ldot.step", "again"),
    "a constant's label": DOT.replace("constant0", "ones"),
    "an unused label": before_end(".Lend:"),
}
CHANGED = {
    "one register": DOT.replace("ps ymm1, ymm2", "ps ymm0, ymm2"),
    "a free register once": DOT.replace("ps ymm1, ymm2", "ps ymm9, ymm2"),
    "two registers merged": DOT.replace("ymm2", "ymm1"),
    "ymm but not xmm": swap(DOT, "ymm0 ymm1"),
    "r9 but not r9d": swap(DOT, "r9 r10"),
    "a width": DOT.replace("ymm2", "zmm2").replace("ymm", "zmm"),
    "a register that AVX2 lacks": swap(DOT, "ymm2 ymm18"),
    "the argument": swap(DOT, "rdi rsi"),
    "the stack pointer": swap(DOT, "rsp rax"),
    "an unsaved register": swap(DOT, "r8 r13"),
    "the wrong one saved": swap(DOT, "r8 rbx"),
    "an offset": DOT.replace("r8 + 32", "r8 + 36"),
    "an octal offset": DOT.replace("r8 + 32", "r8 + 032"),
    "a constant": DOT.replace("0x3f800000", "0x3f800001"),
    "a condition": DOT.replace("jnz", "jz"),
    "a label moved": DOT.replace(".Ldot.step:", "").replace("    add rbx", ".Ldot.step: add rbx"),
    "half a label": DOT.replace(".Ldot.step:", ".Lagain:"),
    "an order": DOT.replace("add rbx, 32\n    add r8, 64", "add r8, 64\n    add rbx, 32"),
    "an alignment": DOT.replace(".p2align 5", ""),
    "a linkage": DOT.replace(".globl dot", ""),
    "a section": DOT.replace(".text", ".data"),
    "raw bytes": before_end(".byte 0x90"),
}


@pytest.mark.parametrize("edit", IDENTICAL)
def test_spelling_is_no_change(drupe, edit):
    assert drupe.statuses(DOT, IDENTICAL[edit]) == {}


@pytest.mark.parametrize("edit", COSMETIC)
def test_a_consistent_renaming_is_cosmetic(drupe, edit):
    assert drupe.statuses(DOT, COSMETIC[edit]) == {"dot": "cosmetic"}


@pytest.mark.parametrize("edit", CHANGED)
def test_all_else_is_a_change_with_a_diff(drupe, edit):
    (kernel,) = drupe.changes(DOT, CHANGED[edit])
    assert kernel["status"] == "changed"
    assert kernel["summary"]
    assert re.search("^[-+]", kernel["diff"], re.MULTILINE)


@pytest.mark.parametrize(
    ("lines", "pair", "reason"),
    [
        ("mov rax, 3; mul r8; mov [rdi], rax", "rax r10", "implicit operand of mul"),
        ("mov rdx, 3; mulx r8, r9, r8; inc rdx", "rdx r10", "implicit operand of mulx"),
        ("add r8, rsi; add r9, rsi", "rsi rcx", "as the caller left it"),
        ("mov rcx, 1; inc rcx; call other", "rcx r10", "code that is not listed"),
        ("mov rcx, 1; inc rcx; jz other", "rcx r10", "jump out of the kernel"),
        ("vmovaps zmm5, zmm0; vzeroupper; vmovups [r8], zmm5", "zmm5 zmm20", "cleared midway"),
        ("mov r10, 1", "r10 r11", "one instruction alone"),
        ("lea rax, [rip + table]", "table chair", "known outside"),
    ],
)
def test_a_name_with_a_meaning_of_its_own_cannot_be_renamed(drupe, lines, pair, reason):
    (kernel,) = drupe.changes(before_end(lines), swap(before_end(lines), pair))
    assert kernel["status"] == "changed"
    assert reason in kernel["summary"]


def test_the_real_listings_under_a_renaming_and_under_one_wrong_register(drupe):
    """Two kernels of every file: one is renamed throughout, and one gets a wrong register too."""
    rng, old, new, expected = random.Random(0), {}, {}, {}
    for path in sorted((ROOT / "build").glob("*.S")):
        if "emit_byte_depthwise" in path.read_text():
            continue  # it reads vectors before it writes them, so renaming those is a change
        kernels = re.split(r"(?=^# \w+, emitted)", path.read_text(), flags=re.MULTILINE)[1:]
        for i, text in enumerate(rng.sample(kernels, min(2, len(kernels)))):
            name = text.split()[1].rstrip(",")
            pairs = [f"{v}mm{a} {v}mm{b}" for v in "xyz" for a, b in ((0, 9), (1, 2))]
            renamed = swap(text, *pairs).replace(".L", ".Lx")
            if i:
                use = rng.choice(list(re.finditer(r"(?<=\[)r\w+(?=[] ])(?<!rip)", renamed)))
                wrong = "rax" if use[0] != "rax" else "rcx"
                renamed = renamed[: use.start()] + wrong + renamed[use.end() :]
            old[f"{name}.S"], new[f"{name}.S"] = text, renamed
            expected[name] = "changed" if i else "cosmetic"
    kernels = drupe.changes(old, new)
    assert {kernel["name"]: kernel["status"] for kernel in kernels} == expected
    for kernel in kernels:
        marks = re.findall("^[-+]", kernel["diff"], re.MULTILINE)
        assert marks == (["-", "+"] if kernel["status"] == "changed" else []), kernel["diff"]


def test_renames_are_taken_out_of_a_diff(drupe):
    new = COSMETIC["vectors"].replace("r8, 64", "r8, 128").replace(".step", ".again")
    (kernel,) = drupe.changes(DOT, new)
    edited = [line for line in kernel["diff"].split("\n") if line[0] in "+-"]
    assert edited == ["-    add r8, 64", "+    add r8, 128"]
    assert kernel["renames"] == {"ymm0": "ymm1", "ymm1": "ymm0", ".Ldot.step": ".Ldot.again"}
    assert kernel["summary"] == "64 → 128 in add"


@given(st.text("abc", max_size=20), st.text("abc", max_size=20))
@settings(max_examples=300)
def test_edits_are_right_and_as_few_as_can_be(old, new):
    @cache
    def distance(a, b):
        if not a or not b:
            return len(a + b)
        if a[0] == b[0]:
            return distance(a[1:], b[1:])
        return 1 + min(distance(a[1:], b), distance(a, b[1:]))

    edits, text = find_edits(old, new), old
    for gone, come in reversed(edits):
        text = text[: gone.start] + new[come.start : come.stop] + text[gone.stop :]
    assert (text, size(edits)) == (new, distance(old, new))


def test_added_and_removed_kernels_leave_their_neighbours_alone(drupe):
    leftovers = called("b")[called("b").index(".section") :]
    old = called("a") + called("b") + called("c")
    new = {"a.S": called("a") + leftovers, "z.S": called("d") + called("c")}
    assert drupe.statuses(old, new) == {"b": "removed", "d": "added"}


def test_kernels_are_grouped_and_regressions_come_first(drupe):
    longer = DOT.replace("    dec r9", "    vmovups [rsp - 64], ymm0\n    dec r9")
    edits = [COSMETIC["vectors"], CHANGED["an offset"], CHANGED["an offset"]]
    edits += [CHANGED["one register"], longer, CHANGED["half a label"], DOT]
    old = "".join(called(name) for name in "abcdefg")
    kernels = drupe.changes(old, "".join(map(called, "abcdefg", edits)))
    assert [(k["name"], k["group"]) for k in kernels] == [
        *(("f", 0), ("e", 1), ("d", 2), ("b", 3), ("c", 3), ("a", 4))
    ]
    assert kernels[0]["regressions"] == [".Lf.step is not defined"]
    assert kernels[1]["regressions"] == [
        "hot loop takes 14% more instructions",
        "spills rise from 1 to 2",
    ]


def test_unrolling_is_no_regression(drupe):
    body = DOT[DOT.index("    vmovups ymm2") : DOT.index("    dec r9")]
    (kernel,) = drupe.changes(DOT, DOT.replace(body, body * 2))
    assert (kernel["after"]["loop_fmas"], kernel["regressions"]) == (4, [])


@pytest.mark.parametrize(
    ("new", "status"),
    [(DOT, 0), (COSMETIC["vectors"], 0), (CHANGED["a constant"], 1), (DOT + called("b"), 1)],
    ids=["identical", "cosmetic", "changed", "added"],
)
def test_exit_code(drupe, new, status):
    drupe.run("diff", *drupe.folders(DOT, new), "--exit-code", status=status)
    drupe.run("diff", *drupe.folders(new, DOT), "--exit-code", status=status)
    drupe.run("diff", *drupe.folders(DOT, new), "--exit-code", "--only", "x*")


SPILLING = before_end("mov [rsp - 64], rax")
SLOWER = DOT.replace("    dec r9", "    nop\n    dec r9")


@pytest.mark.parametrize(
    ("new", "findings"),
    [
        (COSMETIC["vectors"], []),
        (CHANGED["an offset"], ["untested"]),
        (CHANGED["an unsaved register"], ["wrong", "untested"]),
        (SLOWER, ["slower", "untested"]),
        (SPILLING, ["spills", "untested"]),
    ],
    ids=["cosmetic", "changed", "wrong", "slower", "spills"],
)
def test_fail_on_exits_with_1_for_those_findings_alone(drupe, new, findings):
    folders = drupe.folders(DOT, new)
    assert drupe.kernels(*folders)[0]["findings"] == findings
    for gate in ("wrong", "spills", "wrong, Slower"):
        is_met = any(finding in gate.lower() for finding in findings)
        drupe.run("diff", *folders, "--fail-on", gate, status=int(is_met))
    assert "not 'worse'" in drupe.refusal("diff", *folders, "--fail-on", "wrong,worse")


@pytest.mark.parametrize(
    ("lines", "unsaved"),
    [
        ("xor r12d, r12d", "r12"),
        ("mulx r13, rax, r8", "r13"),
        ("push r12; push r13; inc r12; inc r13; pop r12; pop r13", "r12 r13"),
        ("inc r14; push r14; pop r14", "r14"),
        ("push r15; inc r15; jz .Lon; pop r15; .Lon:", "rbx r15"),
        ("jz .Lon; ret; .Lon:", "rbx"),
        ("mov [rsp - 8], ebp; inc rbp; mov ebp, [rsp - 8]", "rbp"),
        ("mov [rsp - 8], rbp; inc rbp; mov rbp, qword ptr [rsp - 8]", ""),
        ("push r12; inc r12; push r12; pop r12; pop r12", ""),
        ("mov rax, r12; cmp r13, [r14]", ""),
    ],
)
def test_a_callee_saved_register_that_is_not_restored_is_found_by_reading(drupe, lines, unsaved):
    (kernel,) = drupe.changes(DOT, before_end(lines))
    found = re.findall(r"callee-saved (\w+)", " ".join(kernel["regressions"]))
    assert set(found) == set(unsaved.split())


@pytest.mark.parametrize(
    ("use", "old", "new", "summary"),
    [
        ("vmovups", ".fill 8, 4, 0x3f800000", ".fill 8, 4, 0x3f800001", "1 → 1.0000001"),
        ("vmovups", ".long 0x0, 0x1, 0xffffffff", ".long 0x0, 0x1, 0x7", "-1 → 7"),
        ("vsqrtpd", ".long 0x0, 0x3ff00000", ".long 0x0, 0x3ff80000", "1.0 → 1.5"),
    ],
)
def test_a_constant_is_shown_as_its_number(drupe, use, old, new, summary):
    listing = DOT.replace("vmovups ymm1, [rip", f"{use} ymm1, [rip")
    sides = (listing.replace(".fill 8, 4, 0x3f800000", data) for data in (old, new))
    (kernel,) = drupe.changes(*sides)
    assert kernel["summary"] == f"constant {summary}"
    assert re.search(rf"^\+.*  # .*{summary.split()[-1]}$", kernel["diff"], re.MULTILINE)


@pytest.mark.parametrize(
    "line",
    [
        *("vfrobnicate ymm0", "vaddps ymm0, ymm1", "mov rax, [rbx", "<<<<<<< HEAD", "\0\0"),
        *('.include "secret"', 'a: .incbin "secret"', 'nop; .INCBIN "secret"', "rep .include x"),
        *(".macro ret", ".rept 99999999", ".fill 99999999999", ".p2align 40", ".zero 1 << 40"),
        *(r'.ascii "\\"; .include "secret"', '.ascii "open'),
        *("nop = 3", ".Ldot.step:", ".att_syntax", "/* never closed"),
    ],
)
def test_a_line_that_cannot_be_read_is_named(drupe, line):
    (drupe.folder / "secret").write_text("nop\n")
    assert "new/build/a.S:27: " in drupe.refusal("diff", *drupe.folders(DOT, before_end(line)))


def test_a_kernel_defined_twice_is_refused(drupe):
    folders = drupe.folders(DOT, {"a.S": DOT, "b.S": DOT})
    assert "b.S:7: dot is already defined, at a.S:7" in drupe.refusal("diff", *folders)


@given(st.lists(st.tuples(st.integers(0, len(DOT)), st.integers(0, 9), st.text(DOT, max_size=6))))
def test_any_damage_is_read_or_refused_with_its_line(damage):
    text = DOT
    for start, length, insert in damage[:3]:
        text = text[:start] + insert + text[start + length :]
    try:
        for found in profile(read_listings({"a.S": text}).values(), "").values():
            assert found.figures()["code_bytes"] >= 0
    except GenError as error:
        assert re.match(r"a\.S:\d+: ", str(error))


def test_without_an_assembler_there_are_no_figures_and_no_guesses(drupe, monkeypatch):
    for module in (machine_code, compare):
        monkeypatch.setattr(module, "find_assembler", lambda: None)
    assert drupe.statuses(DOT, COSMETIC["a label"]) == {"dot": "cosmetic"}
    assert drupe.statuses(DOT, COSMETIC["vectors"]) == {"dot": "changed"}
    assert "GNU as was not found" in drupe.run("diff", *drupe.folders(DOT, CHANGED["an offset"]))


def test_revisions_and_the_working_tree(drupe, monkeypatch):
    project = drupe.folder / "vendor/kernels"
    write_files(project, {"build/a.S": DOT, "templates/x/old.c.j2": "a\n", "templates/y.j2": "b\n"})
    commit()
    write_files(project, {"build/b.S": called("b"), "templates/y.j2": "c\n"})
    (project / "templates/x/old.c.j2").unlink()
    commit()
    write_files(project, {"build/a.S": CHANGED["an offset"]})
    monkeypatch.chdir(project / "templates")

    def names(*sides):
        return [(kernel["name"], kernel["status"]) for kernel in drupe.kernels(*sides)]

    assert names() == names("HEAD", "../build") == names("HEAD", project) == [("dot", "changed")]
    assert names("HEAD~") == [("dot", "changed"), ("b", "added")]
    assert names("HEAD", "HEAD~") == [("b", "removed")]
    assert json.loads(drupe.run("diff", "HEAD~", "HEAD", "--format", "json"))["templates"] == [
        {"name": "x/old.c.j2", "status": "removed", "diff": "@@ -1,1 +0,0 @@\n-a"},
        {"name": "y.j2", "status": "changed", "diff": "@@ -1,1 +1,1 @@\n-b\n+c"},
    ]


def test_sides_that_are_not_there(drupe):
    assert "no git repository" in drupe.refusal("diff")
    write_files(drupe.folder, {"empty/notes.txt": "", "blank/a.S": HEAD, "good/a.S": DOT})
    commit()
    assert "'nope' is neither a folder nor a git revision" in drupe.refusal("diff", "nope")
    assert "neither" in drupe.refusal("diff", "--", "--output=x")
    assert "'empty' has no listings" in drupe.refusal("diff", "good", "empty")
    assert "blank has no kernels" in drupe.refusal("diff", "good", "blank")
    assert "HEAD:build has no listings" in drupe.refusal("diff", "HEAD", "good")


def generator(kernel):
    """A project whose generator writes `kernel`, and leaves a trace of having been imported."""
    script = f"""open("ran", "a").close()
generate = lambda: {kernel!r}
write = lambda build, text: (build / "a.S").write_text(text)"""
    files = {"__init__.py": "", "errors.py": "GenError = OSError", "listings.py": script}
    return {f"{sources.GENERATOR}/{name}": text for name, text in files.items()}


def test_only_a_stale_working_tree_is_regenerated(drupe):
    write_files(drupe.folder, {**generator(DOT), "build/a.S": DOT})
    manifest = {"source_hash": Sources(drupe.folder / sources.GENERATOR).whole_hash()}
    write_files(drupe.folder, {"build/manifest.json": json.dumps(manifest)})
    commit()
    write_files(drupe.folder, {"build/a.S": COSMETIC["a label"]})
    assert drupe.kernels()[0]["status"] == "cosmetic"  # an edit by hand stands

    write_files(drupe.folder, generator(CHANGED["an offset"]))
    git("commit", "--no-gpg-sign", "-am", "Leave the listings stale")
    assert drupe.kernels("HEAD~", "HEAD")[0]["status"] == "cosmetic"
    assert "older than its generator" in drupe.refusal("diff", "HEAD~", "HEAD", "--fail-on=wrong")
    drupe.run("diff", "HEAD", "HEAD~", "--fail-on=wrong")
    assert not (drupe.folder / "ran").exists()
    assert drupe.kernels()[0]["status"] == "changed"

    write_files(drupe.folder, {f"{sources.GENERATOR}/listings.py": "raise TypeError('typo')"})
    assert "regenerating build/ failed: TypeError: typo" in drupe.refusal("diff")
    write_files(drupe.folder, {"build/manifest.json": "{"})
    assert "may be stale" in drupe.run("diff")


def test_an_installed_copy_needs_neither_peachpy_nor_the_checkout(tmp_path):
    skipped = shutil.ignore_patterns("_native", "__pycache__")
    shutil.copytree(ROOT / "runtime/drupe", tmp_path / "site/drupe", ignore=skipped)
    shutil.copytree(ROOT / "gen/drupe_gen", tmp_path / "site/drupe_gen", ignore=skipped)
    write_files(tmp_path, {"site/drupe/_native/build/a.S": DOT, "mine/a.S": called("b")})
    script = """import sys; sys.path.insert(0, "site"); sys.modules["peachpy"] = None
from drupe.cli import main
for line in "kernels", "show dot", "diff site/drupe/_native/build mine":
    assert main(line.split()) == 0"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    for text in (b"1 kernel,", b"site/drupe_gen/emit/kernels/gemm.py:", b"1 removed, 1 added"):
        assert text in done.stdout
