"""Where a random node's numbers come from."""

from typing import Any

import numpy as np


class Stream:
    """`state` is as in drupe_random_create. All of a model's programs and calls share it."""

    def __init__(self, seed: float | None) -> None:
        bits = int(np.float32(seed or 0).view(np.uint32))
        self.state = np.array([bits, -1 if seed is None else 0], np.int64)
        # Dropout's seed is an integer, and the standard's cases expect NumPy's first generator.
        self.legacy = np.random.RandomState(seed % 2**32) if isinstance(seed, int) else None

    def generator(self) -> Any:
        """For one draw outside the library."""
        if self.legacy or self.state[1] < 0:
            return self.legacy or np.random.default_rng()
        self.state[1] += 1
        return np.random.default_rng(self.state.tolist())
