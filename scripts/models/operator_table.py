"""Rewrites the table in docs/onnx-operators.md, by running all of ONNX's node tests."""

import sys
import textwrap
from pathlib import Path

import onnx

from drupe.graph.operators import all_records
from drupe.onnx.importer import INLINED
from drupe.onnx.opsets import RULES
from drupe.onnx.reference import BY_REFERENCE

CHECKOUT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(CHECKOUT / "tests"))

from support.onnx_node_cases import DISPUTED, cases_of, check, is_f32  # noqa: E402

PAGE, MARK = CHECKOUT / "docs/onnx-operators.md", "<!-- scripts/models/operator_table.py -->"


def outcome(case: object) -> str:
    try:
        check(case)
        model, feeds = check(case, stored=True)
        is_outside = model.fallbacks(feeds) or "[bookkeeping]" in model.explain(feeds)
        return "fallback" if is_outside else "library"
    except Exception:
        return "failed"


def listed(ops: set[str]) -> str:
    return textwrap.fill(", ".join(sorted(op.rpartition(".")[2] for op in ops)) + ".", 100)


def main() -> None:
    rows, failed, totals = [], [], [0, 0]
    standard = {f"{s.domain}.{s.name}".lstrip(".") for s in onnx.defs.get_all_schemas()}
    lowered = {op for op, record in all_records().items() if record.lower or not record.numpy}
    others = {*all_records(), *BY_REFERENCE} & standard - lowered
    for op, cases in sorted(cases_of().items()):
        outcomes = {case.name: outcome(case) for case in cases if is_f32(case)}
        wrong = [name for name, each in outcomes.items() if each == "failed"]
        count, inside = len(outcomes), [*outcomes.values()].count("library")
        failed += wrong
        totals = [totals[0] + count, totals[1] + count - len(wrong)]
        if op in lowered or (inside and op in {*RULES, "Compress", "Gemm"}) or op in INLINED:
            rows.append(f"| {op} | {count} | {count - len(wrong)} | {inside} |")
            others.discard(op)
    learning = {op for op in others if op.startswith("ai.onnx.ml")}
    lines = [
        f"With onnx {onnx.__version__}, {totals[1]} of {totals[0]} cases pass.",
        "\n## In the library\n",
        "| Operator | Cases | Passed | With no fallback |\n|---|--:|--:|--:|",
        *rows,
        "\n## As fallbacks\n",
        listed(others - learning - BY_REFERENCE),
        "\nFrom `ai.onnx.ml`:",
        listed(learning),
        "\nOn `onnx.reference`:",
        listed(others & BY_REFERENCE - INLINED),
        "\n## Cases that fail\n",
        *(f"- `{name}`: {DISPUTED.get(name, 'unexplained')}." for name in failed),
    ]
    PAGE.write_text("\n".join([PAGE.read_text().partition(MARK)[0] + MARK, *lines, ""]))


if __name__ == "__main__":
    main()
