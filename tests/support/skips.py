"""With --strict-skips, as under scripts/test, a skip for a reason not listed here is a failure."""

import re

import pytest

ALLOWED = {
    r"this CPU has no|needs AVX2|the kernels are x86's": "emulation and the twins cover for it",
    r"needs two CPUs|this kernel has no|no cache sizes": "the host cannot show it",
    r"needs qemu|no llvm-mca|no chromium|C\+\+ compiler|needs (pkg-config|cmake|clang|libgomp)": (
        "a system program, which scripts/setup does not install everywhere"
    ),
    r"lacks the history": "a source archive, or a shallow clone",
    r"oneDNN is not installed": "peers are optional",
    r"set DRUPE_TEST_\w+": "too slow or too large for every run",
}


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help=__doc__)


def _judged(report, config):
    if report.skipped and config.option.strict_skips and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not any(re.search(pattern, reason) for pattern in ALLOWED):
            report.outcome, report.longrepr = "failed", f"{reason}: not a reason in {__file__}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _judged((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _judged((yield), collector.config)
