"""Trains an LSTM to add two binary numbers that it reads a bit at a time, the lowest first.

Each output bit depends on the carry, which the cells must learn to keep. A projection from the
cells to one output serves as the final layer, so the whole model is one primitive.
"""

import numpy as np

import drupe

T, N, C, H, P = 12, 32, 2, 16, 1  # bits, sums in a batch, addends, cells, outputs
UPDATES, RATE, CLIP = 2000, 2.0, 0.02
random = np.random.default_rng(0)


def sums(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The bits of N pairs of numbers, (steps, N, 2), and of their sums, (steps, N, 1)."""
    addends = random.integers(0, 2**steps, (N, C))
    place = np.arange(steps)[:, None, None]
    bits, total = addends >> place & 1, addends.sum(axis=1, keepdims=True) >> place & 1
    return 2 * bits.astype(np.float32) - 1, total.astype(np.float32)


def create(steps: int, training: bool) -> drupe.LSTMForward:
    return drupe.LSTMForward(
        drupe.MemoryDesc((steps, N, C), format="tnc"),
        drupe.MemoryDesc((1, 1, C, 4, H)),  # no format: the primitive chooses
        drupe.MemoryDesc((1, 1, P, 4, H)),
        weights_projection=drupe.MemoryDesc((1, 1, H, P)),
        training=training,
    )


# Create.
forward = create(T, training=True)
backward = drupe.LSTMBackward(forward)

# Query, and reorder once. The parameters stay in these layouts from here on.
parameters = {}
for name in ("weights_layer", "weights_iter", "weights_projection", "bias"):
    md = forward.query_md(name)
    parameters[name] = drupe.reorder(random.uniform(-0.5, 0.5, md.dims).astype(np.float32), md)

# Allocate, and bind. The outputs are allocated by bind.
x = drupe.Memory(forward.query_md("src_layer"))
dy = drupe.Memory(backward.query_md("diff_dst_layer"))
run_forward = forward.bind(src_layer=x, **parameters)
run_backward = backward.bind(src_layer=x, **parameters, **run_forward.outputs, diff_dst_layer=dy)

for update in range(UPDATES + 1):
    x.numpy()[:], target = sums(T)
    logits = run_forward()["dst_layer"].numpy()
    dy.numpy()[:] = (0.5 + 0.5 * np.tanh(logits / 2) - target) / target.size
    gradients = run_backward()
    flat = [gradients[f"diff_{name}"].data for name in parameters]
    rate = RATE * CLIP / max(CLIP, np.linalg.norm(np.concatenate(flat)))
    for w, dw in zip(parameters.values(), flat, strict=True):
        w.data[:] -= rate * dw
    if update % 400 == 0:
        loss = np.mean(np.logaddexp(0, logits) - target * logits)
        print(f"update {update:4}: cross-entropy {loss:.4f}")

# The same parameters serve inference, at any length.
bits, target = sums(60)
logits = create(60, training=False).execute(src_layer=bits, **parameters)["dst_layer"].numpy()
right = np.mean((logits > 0) == target)
print(f"in sums of 60-bit numbers, {right:.1%} of the bits are right")
raise SystemExit(0 if right > 0.98 else "the LSTM did not learn to add")
