"""Times contenders in alternating blocks, so that changes in a machine's speed hit all alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from math import inf
from statistics import median, quantiles
from time import perf_counter

from .cases import Contender
from .placement import keep_workers_apart, wait_for_idle_threads

LEAST_ROUNDS = 5
ROUNDS_WANTED = 12
STEADY, PATIENCE = 0.04, 3  # a ratio with a greater spread gets up to this many times as long
LONGEST_BLOCK = 0.02  # seconds, as are the next four
SHORTEST_SAMPLE = 50e-6  # quicker calls are timed in batches, to drown the clock's own cost
WARM_UP = 0.0025  # a core that has idled may keep its base clock for over a millisecond
LONG_CALL = 0.01  # a call this long needs no warming up in every block
SLOW_CALL = 0.5  # blocks this long get three rounds
# After so many rounds, a contender this much slower than the best of its side is dropped.
DROP_BEHIND = {2: 1.25, 4: 1.08}
DROP_SLOW_BEHIND = {1: 1.25, 2: 1.05}


@dataclass
class Timing:
    contender: Contender
    blocks: list[float] = field(default_factory=list)  # seconds per call, one for each round
    slow: bool = False  # whether its last block took SLOW_CALL

    @property
    def seconds(self) -> float:
        return median(self.blocks)


def race(sides: Sequence[Sequence[Contender]], seconds: float) -> list[Timing]:
    """Spends about `seconds`, and returns the timing of each side's fastest contender."""
    running = [[Timing(contender) for contender in side] for side in sides]
    block = min(LONGEST_BLOCK, seconds / ROUNDS_WANTED / len(sides))
    start, rounds, quickest = perf_counter(), 0, inf
    while rounds < (3 if all(map(_slow, running)) else LEAST_ROUNDS) or (
        perf_counter() - start < seconds * (1 if _steady(running) else PATIENCE)
    ):
        keep_workers_apart()
        for side in running:
            if len(running) > 1 or rounds == 0:
                wait_for_idle_threads()
            for timing in side:
                time_block = timing.contender.time_block or partial(
                    _time_block, timing.contender.run
                )
                began = perf_counter()
                timing.blocks.append(time_block(block, quickest < LONG_CALL))
                timing.slow = perf_counter() - began > SLOW_CALL
        rounds += 1
        for side in running:
            best = min(min(timing.blocks) for timing in side)
            limit = best * (DROP_SLOW_BEHIND if _slow(side) else DROP_BEHIND).get(rounds, inf)
            side[:] = [timing for timing in side if min(timing.blocks) <= limit]
        quickest = min(min(timing.blocks) for side in running for timing in side)
    return _leaders(running)


def _slow(side: Sequence[Timing]) -> bool:
    return all(timing.slow for timing in side)


def _leaders(running: Sequence[Sequence[Timing]]) -> list[Timing]:
    return [min(side, key=lambda timing: timing.seconds) for side in running]


def _steady(running: Sequence[Sequence[Timing]]) -> bool:
    own, *others = _leaders(running)
    return all(spread <= STEADY * ratio for ratio, spread in map(partial(speedup, own), others))


def speedup(own: Timing, other: Timing) -> tuple[float, float]:
    """The median ratio of blocks that were neighbours in time, and half its quartile range."""
    ratios = [theirs / ours for ours, theirs in zip(own.blocks, other.blocks, strict=True)]
    low, middle, high = quantiles(ratios, method="inclusive")
    return middle, (high - low) / 2


def _time_block(run: Callable[[], object], seconds: float, warm_up: bool) -> float:
    """The median time of a call. The warm-up wakes the pool and the cores, and fills the caches."""
    warm = perf_counter() + WARM_UP
    while warm_up:
        run()
        warm_up = perf_counter() < warm
    end = perf_counter() + seconds
    samples: list[float] = []
    calls = 1
    while not samples or perf_counter() < end:
        start = perf_counter()
        for _ in repeat(None, calls):
            run()
        elapsed = perf_counter() - start
        samples.append(elapsed / calls)
        if elapsed < SHORTEST_SAMPLE:
            calls *= 2
    return median(samples)
