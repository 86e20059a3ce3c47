"""The LSTM and the GRU in float64, a step at a time, and problems to give both them and Drupe."""

from dataclasses import dataclass

import numpy as np

import drupe

WEIGHTS = ("weights_layer", "weights_iter", "weights_projection")
OUTPUTS = ("dst_layer", "dst_iter", "dst_iter_c")


@dataclass(frozen=True)
class Problem:
    T: int
    N: int
    C: int
    H: int
    P: int = 0  # 0: no projection
    L: int = 1
    direction: str = "forward"
    peephole: bool = False
    lengths: tuple | None = None
    src_format: str = "tnc"
    weights_format: str = "any"
    cell: str = "lstm"  # or "gru", or "linear gru" for linear_before_reset
    weights_dtype: str = "f32"
    precision: str = "f32"

    @property
    def outputs(self):
        return OUTPUTS if self.cell == "lstm" else OUTPUTS[:2]

    def dims(self):
        T, N, C, H, L = self.T, self.N, self.C, self.H, self.L
        P, D = self.P or H, 2 if self.direction in ("concat", "sum") else 1
        G = 4 if self.cell == "lstm" else 3
        dims = {
            "src_layer": (T, N, C),
            "src_iter": (L, D, N, P),
            "src_iter_c": (L, D, N, H),
            "weights_layer": (L, D, C, G, H),
            "weights_iter": (L, D, P, G, H),
            "bias": (L, D, 3 if self.cell == "gru" else 4, H),
        }
        if self.cell != "lstm":
            del dims["src_iter_c"]
        if self.peephole:
            dims["weights_peephole"] = (L, D, 3, H)
        if self.P:
            dims["weights_projection"] = (L, D, H, P)
        return dims

    def forward(self, training=True):
        dims, dtype = self.dims(), self.weights_dtype
        src = drupe.MemoryDesc(dims["src_layer"], "f32", self.src_format)
        weights = (drupe.MemoryDesc(dims[n], dtype, self.weights_format) for n in WEIGHTS[:2])
        options = {"direction": self.direction, "training": training, "precision": self.precision}
        if self.cell != "lstm":
            linear = self.cell == "linear gru"
            return drupe.GRUForward(src, *weights, linear_before_reset=linear, **options)
        if self.P:
            tag = {"any": "any", "ldigo": "abcd"}.get(self.weights_format, "abdc")
            options["weights_projection"] = drupe.MemoryDesc(dims[WEIGHTS[2]], dtype, tag)
        return drupe.LSTMForward(src, *weights, peephole=self.peephole, **options)

    def arrays(self, seed=0):
        """The inputs, and the gradients of the outputs."""
        random, fwd = np.random.default_rng(seed), self.forward(training=False)
        inputs = {
            name: random.standard_normal(dims, np.float32)
            / (dims[2] ** 0.5 if name in WEIGHTS else 1)
            for name, dims in self.dims().items()
        }
        if self.lengths is not None:
            inputs["lengths"] = np.array(self.lengths, np.int32)
        diffs = {
            f"diff_{n}": random.standard_normal(fwd.query_md(n).dims, np.float32)
            for n in self.outputs
        }
        return inputs, diffs


def backward(fwd, accumulate=False):
    is_lstm = isinstance(fwd, drupe.LSTMForward)
    return (drupe.LSTMBackward if is_lstm else drupe.GRUBackward)(fwd, accumulate)


def laid_out(primitive, arrays):
    return {name: drupe.reorder(array, primitive.query_md(name)) for name, array in arrays.items()}


def train(fwd, inputs, diffs):
    """Every output of a forward and a backward pass, as Memory. The arguments are laid out."""
    outputs = fwd.execute(**inputs)
    return outputs | backward(fwd).execute(**inputs, **outputs, **diffs)


def run(problem, inputs, diffs):
    """The same for and as plain arrays."""
    fwd = problem.forward()
    results = train(fwd, laid_out(fwd, inputs), laid_out(backward(fwd), diffs))
    return {name: memory.numpy() for name, memory in results.items()}


def _logistic(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def _lstm_step(w, sums, h, c):
    i, f, g, o = (sums + w["bias"] + np.tensordot(h, w["weights_iter"], 1)).swapaxes(0, 1)
    pi, pf, po = w["weights_peephole"]
    c = _logistic(f + pf * c) * c + _logistic(i + pi * c) * np.tanh(g)
    m = _logistic(o + po * c) * np.tanh(c)
    return m @ w["weights_projection"] if "weights_projection" in w else m, c


def _gru_step(w, sums, h, c):
    u, r, o = (sums + w["bias"][:3]).swapaxes(0, 1)
    wu, wr, wo = w["weights_iter"].swapaxes(0, 1)
    u, r = _logistic(u + h @ wu), _logistic(r + h @ wr)
    o = np.tanh(o + (r * (h @ wo + w["bias"][3]) if len(w["bias"]) == 4 else (r * h) @ wo))
    return u * h + (1 - u) * o, c


def reference(problem, inputs):
    """The outputs. It takes complex numbers too, which is how `slope` differentiates it."""
    given = {name: a.astype(np.result_type(a, np.float64)) for name, a in inputs.items()}
    dtype = np.result_type(*given.values())
    L, D, N, P = problem.dims()["src_iter"]
    zeros = {name: np.zeros(dims) for name, dims in problem.dims().items()}
    unused = {"weights_peephole": np.zeros((L, D, 3, 1)), "src_iter_c": np.zeros((L, D, N, 1))}
    a = unused | zeros | given
    step = _lstm_step if problem.cell == "lstm" else _gru_step
    y = np.zeros((D, problem.T, N, P), dtype)
    h_last, c_last = a["src_iter"].astype(dtype), a["src_iter_c"].astype(dtype)
    lengths = inputs.get("lengths", np.full(N, problem.T))
    for d in range(D):
        x = a["src_layer"]
        times = range(problem.T)[:: -1 if d or problem.direction == "reverse" else 1]
        for layer in range(L):
            w = {name: array[layer, d] for name, array in a.items() if name.startswith(("w", "b"))}
            h, c, out = h_last[layer, d], c_last[layer, d], np.zeros_like(y[d])
            for t in times:
                n = t < lengths
                h[n], c[n] = step(w, np.tensordot(x[t, n], w["weights_layer"], 1), h[n], c[n])
                out[t, n] = h[n]
            x = out
        y[d] = x
    joined = np.concatenate(y, axis=2) if problem.direction == "concat" else y.sum(axis=0)
    return dict(zip(problem.outputs, (joined, h_last, c_last), strict=False))


def slope(problem, inputs, diffs, name, direction):
    """The derivative of sum(output * diff) as one input moves along `direction`.

    This is a finite difference with an imaginary step, which suffers no cancellation.
    """
    step = 1e-20
    outputs = reference(problem, inputs | {name: inputs[name] + 1j * step * direction})
    return sum((outputs[n].imag * diffs[f"diff_{n}"]).sum() for n in problem.outputs) / step


def check(problem):
    """Compares inference, training and every gradient with the reference."""
    inputs, diffs = problem.arrays()
    results = run(problem, inputs, diffs)
    inference = problem.forward(training=False)
    inferred = inference.execute(**laid_out(inference, inputs))
    for name, expected in reference(problem, inputs).items():
        np.testing.assert_allclose(results[name], expected, rtol=1e-4, atol=2e-5, err_msg=name)
        np.testing.assert_array_equal(inferred[name].numpy(), results[name], err_msg=name)

    random = np.random.default_rng(1)
    for name in problem.dims():
        gradient = results[f"diff_{name}"]
        direction = random.standard_normal(gradient.shape)
        error = (gradient * direction).sum() - slope(problem, inputs, diffs, name, direction)
        assert abs(error) <= 1e-4 * np.linalg.norm(gradient) + 1e-6, name
