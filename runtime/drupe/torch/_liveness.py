"""Gives activations places in one arena, such that the dead make room for the next."""

from collections.abc import Callable

from torch.fx import Node

from ._weights import CACHE_LINE, round_up


def last_uses(nodes: list[Node], owns_memory: Callable[[Node], bool]) -> dict[Node, Node]:
    """The last node to read each node's result, directly or through what may be a view of it."""
    position = {node: index for index, node in enumerate(nodes)}
    last: dict[Node, Node] = {}
    for node in reversed(nodes):
        readers = [user if owns_memory(user) else last[user] for user in node.users]
        last[node] = max(readers, key=position.__getitem__, default=node)
    return last


def place(
    nodes: list[Node], sizes: dict[Node, int], last_use: dict[Node, Node], heirs: dict[Node, Node]
) -> tuple[dict[Node, int], int]:
    """Each sized node's offset, and the arena's size. An heir takes the place of another node.

    The lowest gap that fits is taken, which is the likeliest to be in the cache.
    """
    offsets: dict[Node, int] = {}
    live: dict[Node, range] = {}
    for node in nodes:
        if node in heirs:
            live[node] = live[heirs[node]]
        elif node in sizes:
            start, size = 0, round_up(sizes[node], CACHE_LINE)
            for taken in sorted(live.values(), key=lambda span: span.start):
                if start + size <= taken.start:
                    break
                start = taken.stop
            live[node] = range(start, start + size)
        if node in live:
            offsets[node] = live[node].start
        live = {other: span for other, span in live.items() if last_use[other] is not node}
    return offsets, max((offsets[node] + sizes[node] for node in sizes), default=0)
