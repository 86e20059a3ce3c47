"""`drupe check`: runs the kernels of a snapshot in the checker, and finds what never ran."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..checker import Checker, Subject, Verdict
from ..checker.subjects import defined_symbols
from ..errors import GenError
from ..toolkit.checks import subjects_in
from .counting import Blocks, with_counting
from .listing import Routine, read_listings


@dataclass(frozen=True)
class Selection:
    subjects: list[Subject]
    routines: dict[str, Routine]  # by the subjects' names
    unknown: list[str]  # kernels that neither a family nor `drupe gen --kernel` declares


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    unexecuted: list[str]  # instructions, as "LINE: TEXT"
    missing_turns: list[str]

    @property
    def has_passed(self) -> bool:
        return not self.verdict.fault and not self.missing_turns


def select(files: Mapping[str, str], wanted: Callable[[str], bool], place: str = "") -> Selection:
    """The `wanted` kernels of some listings. Only the files that hold one are parsed."""
    files = {file: text for file, text in files.items() if any(map(wanted, defined_symbols(text)))}
    routines = read_listings(files, place)
    subjects: dict[str, Subject] = {}
    for file, text in files.items():
        try:
            subjects |= {subject.name: subject for subject in subjects_in(text)}
        except GenError as error:
            raise GenError(f"{place}{file}: {error}") from None
    names = [name for text in files.values() for name in defined_symbols(text) if wanted(name)]
    known = [name for name in names if name in subjects and name.lower() in routines]
    return Selection(
        [subjects[name] for name in known],
        {name: routines[name.lower()] for name in known},
        [name for name in names if name not in known],
    )


def check(
    checker: Checker,
    subjects: list[Subject],
    routines: Mapping[str, Routine],
    *,
    seed: int = 1,
    trials: int | None = None,
    emulate: bool = False,
) -> list[Result]:
    """Each subject's verdict, with what no trial ran."""
    blocks = {subject.name: Blocks.of(routines[subject.name]) for subject in subjects}
    counted = with_counting(subjects, blocks)
    verdicts = checker.check(counted, seed=seed, trials=trials, emulate=emulate)
    return [
        Result(v, list(b.unexecuted(v).values()), b.missing_turns(v))
        for v in verdicts
        for b in [blocks[v.subject.name]]
    ]
