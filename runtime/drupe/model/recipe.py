"""What a model was made from, which is also what its pickle holds.

That is the user's file and options, and nothing of the graph or of the packed weights: those change
from release to release, and from CPU to CPU.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._forks import no_fork
from ..errors import Unsupported
from ..graph.ir import Array
from .sources import SourceFile

VERSION = 1


class Recipe(NamedTuple):
    """Pickles hold these names. A member that is added needs a default, and a new VERSION."""

    file: SourceFile
    external: dict[str, SourceFile]  # by the names that the file gives them. Loading adds to it
    is_compiled: bool = False
    precision: str = "f32"
    algorithm: str = "auto"
    outputs: Sequence[str] | None = None
    calibration: Any = None  # as `load` takes it, and once the model is made, the model's
    # These come from a session's options.
    dims_by_name: Mapping[str, int] = {}
    dims_by_denotation: Mapping[str, int] = {}
    initializers: Mapping[str, Array] = {}

    def state(self) -> dict[str, Any]:
        data = {file: file.whole() for file in {self.file, *self.external.values()}}
        return {
            "version": VERSION,
            **self._asdict(),
            "file": data[self.file],
            "external": {name: data[file] for name, file in self.external.items()},
            "calibration": self.calibration and self.calibration.text(),
        }

    @classmethod
    def of_state(cls, state: dict[str, Any]) -> "Recipe":
        fields = dict(state)
        if (version := fields.pop("version", None)) != VERSION:
            raise Unsupported(
                f"this model's pickle has version {version}, and this Drupe reads {VERSION}: "
                "upgrade it"
            )
        fields["file"] = SourceFile(state["file"])
        files = {data: SourceFile(data) for data in state["external"].values()}
        fields["external"] = {name: files[data] for name, data in state["external"].items()}
        if state["calibration"]:
            with no_fork:
                from .calibration_file import parse_calibration  # few models need it

            fields["calibration"] = parse_calibration(state["calibration"].encode())
        return cls(**fields)
