"""Tells a renaming of registers and labels from a change. When in doubt, it is a change."""

from collections import Counter
from collections.abc import Iterable, Mapping

from .figures import Profile
from .registers import ARGUMENTS, REGISTERS, VECTORS, bank
from .statement import Statement

Renames = dict[str, str]  # old names to new ones: whole registers, and labels

_WHOLE = frozenset(register.whole for register in REGISTERS.values())
_ALL_ONES = ("vpcmpeq", "vpternlog")  # with one register throughout, its old value does not count


def consistent_renames(old: Profile, new: Profile) -> Renames | None:
    """The one-to-one renaming that turns `old` into `new`, if there is one."""
    before, after = _meaningful(old), _meaningful(new)
    if len(before) != len(after):
        return None
    mapping: Renames = {}
    for i, j in zip(before, after, strict=True):
        a, b = old.routine.statements[i], new.routine.statements[j]
        x = old.code.instructions.get(i) if old.code else None
        y = new.code.instructions.get(j) if new.code else None
        if x and y and x.encoding != y.encoding:  # ymm16 needs AVX-512, as ymm15 does not
            return None
        # Two spellings of one instruction, such as je and jz, have the same bytes.
        is_respelled = x and y and x.code == y.code and (x.is_jump or not a.labels)
        if a.shape != b.shape and not (is_respelled and len(a.names) == len(b.names)):
            return None
        if a.kind == "attribute" and a != b:
            return None
        for source, target in zip(a.names, b.names, strict=True):
            if mapping.setdefault(source, target) != target:
                return None
    if len(set(mapping.values())) < len(mapping):
        return None
    return {source: target for source, target in mapping.items() if source != target}


def objection(old: Profile, new: Profile, renames: Renames) -> str | None:
    """Why a consistent renaming is more than cosmetic."""
    pinned = _pinned(old) | _pinned(new)
    for source, target in renames.items():
        for name in (source, target):
            if name in pinned:
                return f"{name} {pinned[name]}"
        if bank(source) != bank(target):
            return f"{source} is {bank(source)}, and {target} is {bank(target)}"
    registers = _WHOLE & renames.keys()
    if sum(not registers.isdisjoint(s.names) for s in old.routine.statements) == 1:
        return "one instruction alone has another register"
    return None


def likely_renames(
    old: Profile, new: Profile, pairs: Iterable[tuple[Statement, Statement]]
) -> Renames:
    """The harmless renaming that most of `pairs`, which are alike in shape, agree with."""
    pinned = _pinned(old) | _pinned(new)
    votes = Counter(pair for a, b in pairs for pair in zip(a.names, b.names, strict=True))
    mapping, taken = {name: name for name in pinned}, set(pinned)
    for source, target in sorted(votes, key=lambda pair: (-votes[pair], pair[0] != pair[1])):
        if source not in mapping and target not in taken and bank(source) == bank(target):
            mapping[source] = target
            taken.add(target)
    # A name that gave way takes the one that its chain of renames freed, so that no two merge.
    inverse = {target: source for source, target in mapping.items()}
    for name in taken - mapping.keys():
        freed = name
        while freed in inverse:
            freed = inverse[freed]
        mapping[name] = freed
    used = {name for statement in old.routine.statements for name in statement.names}
    return {s: t for s, t in sorted(mapping.items()) if s != t and s in used}


def spell(renames: Mapping[str, str], profile: Profile) -> Renames:
    """`renames`, with vector registers at the width that the kernel uses."""
    is_wide = any("%zmm" in statement.shape for statement in profile.routine.statements)
    names = {} if is_wide else {name: f"y{name[1:]}" for name in VECTORS}
    return {names.get(s, s): names.get(t, t) for s, t in renames.items()}


def _meaningful(profile: Profile) -> list[int]:
    """The places of all statements but the labels that nothing refers to."""
    routine = profile.routine
    wanted = routine.references | {routine.name}
    return [
        i for i, s in enumerate(routine.statements) if s.kind != "label" or s.names[0] in wanted
    ]


def _pinned(profile: Profile) -> dict[str, str]:
    """The names that have a meaning beyond the kernel's own use of them, each with the reason."""
    routine, statements = profile.routine, profile.routine.statements
    pinned = {"rdi": "holds the argument", "rsp": "is the stack pointer", "k0": "means no mask"}
    pinned |= dict.fromkeys([routine.name, *routine.undefined], "is known outside the kernel")
    if profile.code is None:
        return dict.fromkeys(_WHOLE, "cannot be followed without an assembler") | pinned

    seen: set[str] = set()
    is_cleared = False
    for i, (_, statement) in enumerate(routine.code):
        instruction = profile.code.instructions.get(i)
        if statement.kind == "data" or (instruction and instruction.leaves):
            return dict.fromkeys(_WHOLE, "may be used by code that is not listed") | pinned
        if instruction is None:
            continue
        if instruction.is_jump and routine.labels.keys().isdisjoint(statement.names):
            return dict.fromkeys(_WHOLE, "may be used after a jump out of the kernel") | pinned
        if statement.head in ("vzeroupper", "vzeroall"):
            # These clear the first 16 registers alone, which matters unless the kernel is done.
            rest = (s.head for s in statements[i + 1 :] if s.head not in ("pop", "add", ""))
            is_cleared |= next(rest, "ret") != "ret"
            continue
        for name in instruction.used.difference(statement.names):
            pinned.setdefault(name, f"is an implicit operand of {statement.head}")
        if not (statement.head.startswith(_ALL_ONES) and len(set(statement.names)) == 1):
            for name in (instruction.read & ARGUMENTS) - seen:
                pinned.setdefault(name, "is read as the caller left it")
        seen |= instruction.used
    return dict.fromkeys(VECTORS if is_cleared else (), "may be cleared midway") | pinned
