"""Results, and their JSON form."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from statistics import geometric_mean
from typing import Any, TypeVar

from ..errors import InvalidArgument

VERSION = 1
_NO_MEMORY = {"memory": None, "peer_memory": None}
_Record = TypeVar("_Record", "Result", "Run")


@dataclass
class Result:
    """One case. Times are of one call."""

    name: str
    shape: str
    flops: int
    bytes: int
    seconds: float
    impl: str
    peer_seconds: float | None = None
    peer_impl: str | None = None
    ratio: float | None = None  # above 1, Drupe is faster
    spread: float | None = None  # of the ratio: half its quartile range over the rounds
    # Bytes, where a case measures those and not times. Otherwise files leave both out.
    memory: float | None = None
    peer_memory: float | None = None

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0


@dataclass
class Run:
    """One suite, against one peer, at one thread count."""

    suite: str
    cpu: str
    isa: str
    threads: int
    drupe_version: str
    peak_gflops: float
    l2_gbytes: float  # GB/s that memcpy reads and writes within L2, times the threads
    l3_gbytes: float  # the same, beyond L2
    peer: str | None = None
    peer_version: str | None = None
    target_mean: float | None = None
    target_worst: float | None = None
    results: list[Result] = field(default_factory=list)

    @property
    def mean(self) -> float:
        return geometric_mean(result.ratio for result in self.results if result.ratio)

    @property
    def worst_first(self) -> list[Result]:
        return sorted(self.results, key=lambda result: result.ratio or 0)

    @property
    def worst(self) -> float:
        return self.worst_first[0].ratio or 0

    @property
    def meets_target(self) -> bool:
        return self.mean >= (self.target_mean or 0) and self.worst >= (self.target_worst or 0)


def to_json(runs: Sequence[Run]) -> str:
    def present(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in items if value or name not in _NO_MEMORY}

    rows = [asdict(run, dict_factory=present) for run in runs]
    return json.dumps({"version": VERSION, "runs": rows}, indent=1)


def load(path: str | Path) -> list[Run]:
    try:
        document = json.loads(Path(path).read_bytes())
        if document["version"] != VERSION:
            raise ValueError(f"its version is {document['version']!r}, not {VERSION}")
        runs = [
            _build(
                Run, run | {"results": [_build(Result, _NO_MEMORY | row) for row in run["results"]]}
            )
            for run in document["runs"]
        ]
        for run in runs:
            timed = (
                (r.seconds or r.memory)
                and (not run.peer or (r.ratio and (r.peer_seconds or r.peer_memory)))
                for r in run.results
            )
            if not (run.results and run.peak_gflops and all(timed)):
                raise ValueError(f"the run of {run.suite} lacks times")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InvalidArgument(f"{path} does not hold results of drupe bench: {cause}") from None
    return runs


def _build(kind: type[_Record], values: dict[str, Any]) -> _Record:
    values = dict(values)
    for known in fields(kind):
        value, wanted = values[known.name], known.type
        if isinstance(value, float) and value.is_integer() and not isinstance(1.0, wanted):  # type: ignore[arg-type]
            value = values[known.name] = int(value)  # some tools write every number with a point
        number = isinstance(value, int | float)
        fits = known.name == "results" or isinstance(value, wanted)  # type: ignore[arg-type]
        if not (fits or (number and isinstance(1.0, wanted))) or (number and not 0 <= value < 1e30):  # type: ignore[arg-type]
            raise ValueError(f"{known.name} is {value!r}")
    return kind(**{known.name: values[known.name] for known in fields(kind)})
