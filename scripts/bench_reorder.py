"""Times reorders between the common layouts, as a fraction of memcpy's speed on as many threads.

Usage: python scripts/bench_reorder.py [THREADS]
"""

import itertools
import statistics
import sys
import time

import numpy as np

import drupe
from drupe._library import lib

ACTIVATIONS = ["nchw", "nhwc", "nChw8c", "nChw16c"]
WEIGHTS = ["oihw", "hwio", "ohwi", "Ohwi16o"]
TENSORS = [
    ((1, 64, 28, 28), ACTIVATIONS),
    ((1, 2048, 7, 7), ACTIVATIONS),
    ((1, 256, 56, 56), ACTIVATIONS),
    ((1, 128, 64, 64), ACTIVATIONS),
    ((8, 256, 56, 56), ACTIVATIONS),
    ((1, 3, 224, 224), ACTIVATIONS[:2]),
    ((64, 64, 3, 3), WEIGHTS),
    ((512, 512, 3, 3), WEIGHTS),
    ((1024, 256, 1, 1), WEIGHTS),
]


def best_seconds(src: drupe.Memory, dst: drupe.Memory) -> float:
    """The C call alone, so that Python's share does not flatter the ratio."""
    arguments = src.desc._handle, src._pointer, dst.desc._handle, dst._pointer
    times = []
    for _ in range(min(30, 2 + 10_000_000 // src.desc.size)):
        start = time.perf_counter()
        lib.drupe_reorder(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def speed_ratio(src: drupe.Memory, dst: drupe.Memory) -> float:
    """A reorder of one long row is a call of memcpy on each thread."""
    flat = drupe.Memory.from_numpy(src.data), drupe.Memory.from_numpy(dst.data)
    rounds = [(best_seconds(*flat), best_seconds(src, dst)) for _ in range(2)]
    memcpy, reorder = map(min, zip(*rounds, strict=True))
    return float(memcpy / reorder)


def main() -> None:
    drupe.set_num_threads(int(sys.argv[1]) if len(sys.argv) > 1 else 1)
    print(f"{drupe.isa()}, {drupe.get_num_threads()} threads")
    ratios: list[float] = []
    for dims, tags in TENSORS:
        values = np.random.default_rng(0).random(dims, np.float32)
        sources = {tag: drupe.reorder(values, drupe.MemoryDesc(dims, format=tag)) for tag in tags}
        targets = {tag: drupe.Memory(memory.desc) for tag, memory in sources.items()}
        row = {}
        for a, b in itertools.permutations(tags, 2):
            if sources[a].desc != targets[b].desc:
                assert np.array_equal(drupe.reorder(sources[a], targets[b]).data, sources[b].data)
                row[f"{a}>{b}"] = speed_ratio(sources[a], targets[b])
        print(dims, *(f"{pair} {ratio:.2f}" for pair, ratio in row.items()), sep="  ", flush=True)
        ratios += row.values()
    slow = sum(ratio < 0.5 for ratio in ratios)
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f}, least {min(ratios):.2f}, {slow} of {len(ratios)} under 0.5")


if __name__ == "__main__":
    main()
