"""How another revision's generator lays out each kernel's arguments. Asking runs its code."""

import json
from dataclasses import dataclass
from pathlib import Path

from ..catalog import FAMILIES
from ..errors import GenError
from ..isa import ISAS
from ..model import Family
from .sources import Snapshot, run_generator

_DESCRIBE = """\
import json
from drupe_gen.catalog import FAMILIES
from drupe_gen.isa import ISAS
print(json.dumps({
    kernel.name: [family.contract, [[field.ctype, field.name] for field in family.args.fields]]
    for family in FAMILIES for isa in ISAS for kernel in family.kernels(isa)
}))
"""


@dataclass(frozen=True)
class Declaration:
    """A kernel as the snapshot's generator declares it, with its family in this generator."""

    family: Family
    contract: str
    fields: list[list[str]]  # each one's C type and name

    @property
    def is_current(self) -> bool:
        return self.contract == self.family.contract and not self.adapter

    @property
    def adapter(self) -> str:
        """C that copies `args` to `own` by the fields' names; nothing if the layouts agree."""
        args = self.family.args
        if self.fields == [[field.ctype, field.name] for field in args.fields]:
            return ""
        known = {field.name for field in args.fields}
        members = " ".join(f"{ctype} {name};" for ctype, name in self.fields)
        values = ", ".join(
            f"({ctype})from->{name}" if name in known else "0" for ctype, name in self.fields
        )
        copy = f"*(theirs *)own = (theirs){{{values}}};"
        return f"typedef struct {{ {members} }} theirs; const {args.name} *from = args; {copy}"


def declarations(snapshot: Snapshot, folder: Path) -> dict[str, Declaration]:
    """By kernel. A bare folder of listings has none, and is taken to be this generator's."""
    if not snapshot.write_generator(folder / "drupe_gen"):
        return {}
    done = run_generator(folder, _DESCRIBE, folder)
    try:
        theirs = json.loads(done.stdout)
    except ValueError:
        reason = (done.stderr.strip().splitlines() or ["it printed something else"])[-1]
        raise GenError(f"cannot load the generator of {snapshot.name}: {reason}") from None
    return {
        kernel.name: Declaration(family, *theirs[kernel.name])
        for family in FAMILIES
        for isa in ISAS
        for kernel in family.kernels(isa)
        if kernel.name in theirs
    }
