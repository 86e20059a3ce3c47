"""Trains two 1x1 convolutions to tell which pixels lie inside a sphere, with primitives alone.

Each layer's weights stay in one layout: all three passes use it, and so does the update.
"""

import numpy as np

import drupe

BATCH, SIZE, CHANNELS = 8, 16, (3, 32, 1)
STEPS, RATE = 300, 0.2

rng = np.random.default_rng(0)


class Layer:
    def __init__(self, inputs, outputs):
        start = rng.standard_normal((outputs, inputs, 1, 1), dtype=np.float32) / inputs**0.5
        src_md = drupe.MemoryDesc((BATCH, inputs, SIZE, SIZE), format="nhwc")
        self.fwd = drupe.ConvForward(src_md, drupe.MemoryDesc(start.shape), bias=True)
        self.bwd_data = drupe.ConvBackwardData(self.fwd)
        self.bwd_weights = drupe.ConvBackwardWeights(self.fwd)
        self.weights = drupe.reorder(start, self.fwd.query_md("weights"))  # the only reorder
        self.bias = np.zeros(outputs, np.float32)

    def forward(self, src):
        return self.fwd.execute(src=src, weights=self.weights, bias=self.bias)["dst"]

    def backward(self, diff_dst):
        return self.bwd_data.execute(diff_dst=diff_dst, weights=self.weights)["diff_src"]

    def descend(self, src, diff_dst):
        gradients = self.bwd_weights.execute(src=src, diff_dst=diff_dst)
        self.weights.data[:] -= RATE * gradients["diff_weights"].data
        self.bias -= RATE * gradients["diff_bias"].data


first, second = Layer(*CHANNELS[:2]), Layer(*CHANNELS[1:])
x = drupe.Memory(first.fwd.query_md("src"))
losses = []
for step in range(STEPS + 1):
    x.data[:] = rng.standard_normal(x.data.size)
    inside = np.linalg.norm(x.numpy(), axis=1, keepdims=True) < 1.5

    hidden = first.forward(x)
    np.maximum(hidden.data, 0, out=hidden.data)
    logits = second.forward(hidden).numpy()
    losses.append(np.mean(np.logaddexp(0, logits) - inside * logits))

    diff_logits = (1 / (1 + np.exp(-logits)) - inside) / logits.size
    diff_hidden = second.backward(diff_logits)
    diff_hidden.data[:] *= hidden.data > 0  # a gradient has the layout of its tensor
    second.descend(hidden, diff_logits)
    first.descend(x, diff_hidden)
    if step % 50 == 0:
        print(f"step {step:3}: loss {losses[-1]:.3f}, {np.mean((logits > 0) == inside):.0%} right")

assert losses[-1] < losses[0] / 3
