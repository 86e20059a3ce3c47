"""The figures, and how `drupe diff`, `kernels` and `show` print them."""

import io
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from drupe_gen.review import mca
from drupe_gen.review.formats.text import Pen
from support.review_support import DOT, HEAD, ROOT, Program, called, write_files

needs_mca = pytest.mark.skipif(mca.find_mca() is None, reason="no llvm-mca")

MARKUP = "<img src=x onerror=alert(1)>"
WRONG = DOT.replace("ps ymm1, ymm2", "ps ymm0, ymm2")


@pytest.fixture
def drupe(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.delenv("NO_COLOR", raising=False)
    return Program(tmp_path, capsys)


@pytest.fixture
def marked_up(drupe):
    """Two folders with markup wherever a listing or a template can hold it."""
    template = f"</script></td>{MARKUP}\n```\n{MARKUP}\x1b[2J\n"
    old = {"a.S": DOT, "../templates/t.j2": "```\n"}
    new = {
        f"{MARKUP}.S": WRONG + f'.ascii "#;{MARKUP}"\n' + called("b"),
        "../templates/t.j2": template,
    }
    return drupe.folders(old, {**new, f"../templates/`{MARKUP}|": ""})


def figures(drupe, listing, *flags):
    folder = write_files(drupe.folder / "build", listing)
    (kernel,) = json.loads(drupe.run("kernels", "--from", folder, "--format=json", *flags))[
        "kernels"
    ]
    return kernel


def test_figures(drupe):
    kernel = figures(drupe, DOT)
    counted = {"vector_registers": 3, "spills": 1, "loop_instructions": 7, "loop_fmas": 2}
    assert kernel.items() >= {**counted, "loop_loads": 3, "loop_stores": 0}.items()


def test_code_bytes_are_the_symbols_sizes(drupe):
    listing, target = ROOT / "build/f32_gemm_avx512.S", drupe.folder / "gemm.o"
    subprocess.run(["as", listing, "-o", target], check=True)
    symbols = subprocess.run(["nm", "-S", target], capture_output=True, text=True).stdout
    sizes = {name: int(size, 16) for size, name in re.findall(r"(\w+) T (\w+)", symbols)}
    folder = write_files(drupe.folder / "build", listing.read_text())
    kernels = json.loads(drupe.run("kernels", "--from", folder, "--format", "json"))["kernels"]
    assert sizes
    assert {kernel["name"]: kernel["code_bytes"] for kernel in kernels} == sizes


@needs_mca
@pytest.mark.parametrize(
    ("sums", "cpu", "cycles", "share"), [(12, "skylake", 6, 1), (2, "skylake", 4, 0.25)]
)
def test_cycles_follow_from_two_fmas_a_cycle_and_a_latency_of_four(drupe, sums, cpu, cycles, share):
    body = "".join(f"vfmadd231ps ymm{i}, ymm14, ymm15\n" for i in range(sums))
    kernel = figures(drupe, f"{HEAD}f:\n.Lloop:\n{body}dec rax\njnz .Lloop\nret", "--cpu", cpu)
    assert kernel["loop_cycles"] == pytest.approx(cycles, rel=0.05)
    assert kernel["fma_peak_share"] == pytest.approx(share, rel=0.05)


@needs_mca
def test_a_longer_chain_of_dependencies_is_a_regression(drupe):
    (kernel,) = drupe.changes(DOT, WRONG, "--cpu", "skylake")
    assert kernel["regressions"] == ["hot loop takes 100% more estimated cycles"]


@needs_mca
def test_cycles_are_shown_for_a_unit_of_work(drupe):
    """Half as far unrolled, a turn has fewer cycles and a product has more."""
    new = DOT.replace("    vfmadd231ps ymm1, ymm2, [r8 + 32]\n", "")
    text = drupe.run("diff", *drupe.folders(DOT, new), "--cpu", "skylake")
    assert re.search(r" 2\.00→4\.00/mul .* takes 100% more", text)


@needs_mca
def test_estimates_are_for_the_host_unless_its_model_lacks_the_instructions(drupe, monkeypatch):
    assert figures(drupe, DOT)["cpu"] in (mca.host_cpu(), mca.FALLBACK_CPU)
    monkeypatch.setattr(mca, "host_cpu", lambda: "znver1")
    new = WRONG + called("b", DOT.replace("ymm", "zmm"))
    kernels = {kernel["name"]: kernel for kernel in drupe.changes(DOT + called("b"), new)}
    assert (kernels["dot"]["cpu"], kernels["b"]["cpu"]) == ("znver1", mca.FALLBACK_CPU)
    assert kernels["b"]["after"]["work_cycles"] > 0


@needs_mca
def test_a_cpu_that_is_unknown_or_lacks_the_instructions(drupe):
    folders = drupe.folders(DOT, DOT.replace("ymm", "zmm"))
    assert "no model of the CPU 'z80'" in drupe.refusal("diff", *folders, "--cpu", "z80")
    (kernel,) = drupe.kernels(*folders, "--cpu", "znver1")
    assert kernel["before"]["loop_cycles"] > 0
    assert kernel["after"]["loop_cycles"] is None


def test_text_has_a_row_for_each_kernel_and_a_diff_for_each_group(drupe):
    folders = drupe.folders(DOT + called("b"), WRONG + called("b", WRONG))
    text = drupe.run("diff", *folders)
    assert len(re.findall(r"^. (?:dot|b) +changed", text, re.MULTILINE)) == 2
    assert text.count("+    vfmadd231ps ymm0, ymm2, [r8 + 32]") == 1
    assert drupe.run("diff", *folders, "--full").count("\n+    vfmadd231ps") == 2


def test_colour_is_for_terminals_that_want_it(drupe, marked_up, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setenv("TERM", "xterm")
    assert Pen.for_stream(terminal).has_colour
    assert "\x1b" not in drupe.run("diff", *marked_up)
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[32m+    vfmadd231ps" in drupe.run("diff", *marked_up)
    monkeypatch.setenv("NO_COLOR", "1")
    assert not Pen.for_stream(terminal).has_colour


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, wanted):
        return sum(tag == wanted for tag, _ in self.tags)


def test_the_page_keeps_markup_as_text_and_fetches_nothing(drupe, marked_up):
    page = Page(drupe.run("diff", *marked_up, "--format", "html"))
    assert (page.count("img"), page.count("script"), page.count("link")) == (0, 1, 0)
    assert page.count("circle") == 2
    assert f"</script></td>{MARKUP}" in page.text
    assert f'.ascii "#;{MARKUP}"' in page.text
    assert all("src" not in a and a.get("href", "#")[0] == "#" for _, a in page.tags)


@pytest.mark.skipif(shutil.which("chromium") is None, reason="no chromium")
def test_the_filter_in_a_browser(drupe, marked_up):
    page = drupe.folder / "page.html"
    typing = "<script>filter.value = 'D*T'; filter.dispatchEvent(new Event('input'))</script>"
    page.write_text(drupe.run("diff", *marked_up, "--format", "html") + typing)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={drupe.folder}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = ["chromium", *flags, "--dump-dom", page.as_uri()]
    dom = Page(subprocess.run(command, capture_output=True, text=True, timeout=60).stdout)
    shown = [a["data-name"] for tag, a in dom.tags if tag == "details" and "hidden" not in a]
    assert (shown, dom.count("details")) == (["dot"], 4)


def test_markdown_keeps_markup_as_text(drupe, marked_up):
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable("table")
    page = Page(parser.render(drupe.run("diff", *marked_up, "--format", "markdown")))
    assert (page.count("img"), page.count("table"), page.count("pre")) == (0, 2, 3)
    assert f"+</script></td>{MARKUP}\n ```\n+{MARKUP}" in page.text


def test_markdown_fits_a_comment(drupe):
    names = [f"kernel_with_a_long_name_{i}" for i in range(400)]
    old = "".join(f".globl {name}\n{name}: ret 0\n" for name in names)
    new = "".join(f".globl {name}\n{name}: ret {i + 1}\n" for i, name in enumerate(names))
    templates = {f"../templates/{i}.j2": "a long line of C " * 9 + "\n" * 9 for i in range(300)}
    folders = drupe.folders({"a.S": old, "../templates/0.j2": ""}, {"a.S": new, **templates})
    markdown = drupe.run("diff", *folders, "--format", "markdown")
    assert 50_000 < len(markdown.encode()) < 65_536
    assert "400 changed" in markdown
    assert "Left out for length" in markdown


def test_kernels_takes_a_glob(drupe):
    names = re.findall(r"^(f32\w+) ", drupe.run("kernels", "F32_gemm_[12]x8_*"), re.MULTILINE)
    assert names == ["f32_gemm_1x8_avx2", "f32_gemm_2x8_avx2"]
    assert "try '*6x16*'" in drupe.refusal("kernels", "6x16")


def test_show_marks_the_hot_loop_and_names_the_emitter(drupe):
    shown = drupe.run("show", "f32_gemm_6x16_avx2")
    loop = re.findall(r"^ *\d+ > (.*)", shown, re.MULTILINE)
    fmas = sum("vfmadd" in line for line in loop)
    assert fmas > 12
    assert f"FMAs {fmas}," in shown
    assert loop[0].startswith(loop[-1].split()[1] + ":")
    file, line = re.search(
        r"emitted by drupe_gen.emit.kernels.gemm.emit_gemm, at (.*):(\d+)", shown
    ).groups()
    assert (ROOT / file).read_text().split("\n")[int(line) - 1].startswith("def emit_gemm(")
    assert "did you mean f32_gemm_6x16_avx2" in drupe.refusal("show", "f32_gemm_6x16_avx")
