"""Each rule that takes an ATen operator into the graph, beside that operator."""
# ruff: noqa: F401  (of the imported fixtures)

from dataclasses import replace

import pytest

from support.torch_support import seed_and_threads, torch

# isort: split

from torch import nn
from torch.nn import functional as F

from drupe.graph.operators.record import RECORDS
from drupe.torch import freeze
from support.frozen import Net, assert_close

MASK = torch.tensor([True, False, True, True, False, True])


def sequences(x):
    return x[:, :, 0].transpose(1, 2)


def attend(x, **options):
    return F.scaled_dot_product_attention(x, x[:, :, :6] * 2, x[:, :, :6].sin(), **options)


# Each takes (N, 8, H, W), where H is at least 6.
NATIVE = {
    "unary": lambda x: [
        f(x)
        for f in (
            torch.abs,
            torch.atan,
            torch.cos,
            torch.erf,
            torch.exp,
            torch.neg,
            torch.sin,
            F.selu,
        )
    ],
    "positive": lambda x: [
        f(x.abs() + 1) for f in (torch.log, torch.log10, torch.reciprocal, torch.rsqrt, torch.sqrt)
    ],
    "rounding": lambda x: (x.floor(), x.ceil(), x.round()),
    "activations": lambda x: (
        *(F.celu(x, 2), F.softplus(x, 2), F.softplus(x * 30), F.hardtanh(x), F.glu(x, 1)),
        *(x.clamp_max(1), x.square(), F.prelu(x, torch.arange(8.0)), F.prelu(x, torch.ones(1))),
    ),
    "arithmetic": lambda x: (
        *(torch.add(x, x[:1], alpha=2), 1 - x, torch.sub(x, 2, alpha=3), 2 / (x.abs() + 1)),
        *(x**3, 2**x, x.maximum(-x), x.min(x[:, :1]), torch.addcmul(x, x, x, value=2)),
        x * torch.tensor(2.0, dtype=torch.float64) + torch.arange(x.shape[3]),
    ),
    "choosing": lambda x: (torch.where(x > 0, x, 2), x.masked_fill(x <= x[:1], -1), x * (x < 1)),
    "reshaping": lambda x: (
        *(x.flatten(1, 2), x.unflatten(1, (2, 4)), x[:1].squeeze(0), x[None, ..., None]),
        *(x[:, :1].expand(3, -1, 4, -1, -1), x.repeat(2, 1, 2, 1, 1), x.view_as(x.mT)),
    ),
    "axes": lambda x: (x.permute(0, -1, 1, 2), x.movedim(1, 3), x[0, 0].t(), x[0, 0].T, x.mT),
    "shuffles": lambda x: (
        *(F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[:, :, :6, :4], 2), F.channel_shuffle(x, 4)),
        x.roll((-2, 1), (2, -1)),
    ),
    "patches": lambda x: (
        y := F.unfold(x[:, :, :6, :4], (3, 2), stride=(3, 2)),
        F.fold(y, (4, 6), (2, 3), stride=(2, 3)),
    ),
    "parts": lambda x: (
        *(x[:, -1], x[:, 1:-2, ::2], x.narrow(2, -3, 2), *x.split([3, 5], 1), *x.chunk(2, -1)),
        *(*x.unbind(1)[2:4], x[:, [3, -1]], x.index_select(2, torch.tensor([1, 0]))),
    ),
    "joining": lambda x: (torch.cat([x, -x], -2), torch.stack([x, -x], -1)),
    "padding": lambda x: [
        *(F.pad(x, (1, 2, 0, 3), mode) for mode in ("reflect", "replicate", "circular")),
        F.pad(x, (-1, 2, 1, -2, 1, 0), value=3),
    ],
    "reductions": lambda x: (
        *(x.mean(), x.mean((1, -1)), x.sum(2, True), x.amax((0, 1)), x.min(), x.max(1)[0]),
        *(x.norm(dim=1), x.norm(1, 2, True), x.var((2, 3)), x.std(1, False, True)),
        *(x.var(1, correction=0, keepdim=True), F.normalize(x)),
    ),
    "softmax": lambda x: (x.softmax(1), x.log_softmax(-1)),
    "norms": lambda x: (
        *(F.layer_norm(x, x.shape[2:]), F.group_norm(x, 2, torch.arange(8.0)), F.instance_norm(x)),
        F.rms_norm(x, x.shape[3:]),
        F.batch_norm(x, torch.arange(8.0), torch.arange(1.0, 9), eps=0.5),
    ),
    "pooling": lambda x: (
        *(F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 3, 2, 1, True, False)),
        *(F.avg_pool2d(x, x.shape[2:]), F.avg_pool1d(x[0, 0], 2), F.max_pool3d(x, 2)),
        *(F.adaptive_avg_pool2d(x, (4, 3)), F.adaptive_max_pool2d(x, 1)),
    ),
    "resizing": lambda x: (
        *(F.interpolate(x, scale_factor=2), F.interpolate(x, scale_factor=1.5)),
        *(F.interpolate(x, (4, 8)), F.interpolate(x, scale_factor=0.5, mode="nearest-exact")),
        *(F.interpolate(x, (9, 1), mode="bilinear", align_corners=way) for way in (False, True)),
        F.interpolate(x[0], scale_factor=2.5, mode="linear"),
    ),
    "filters": lambda x: (
        *(F.interpolate(x, (9, 4), mode="bicubic", align_corners=way) for way in (False, True)),
        *(F.interpolate(x, (3, 8), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")),
        F.interpolate(x, scale_factor=0.75, mode="bicubic", antialias=True),
    ),
    "sampling": lambda x: [
        F.grid_sample(x, x[..., :2], mode, padding, padding == "border")
        for mode in ("nearest", "bilinear", "bicubic")
        for padding in ("zeros", "border", "reflection")
    ],
    "indices": lambda x: (
        *(*x.topk(3, 1), *x.topk(2, largest=False), (best := x.topk(2, 2)).values),
        *(x.gather(2, best.indices), x.scatter(2, best.indices, -best.values)),
        x.scatter_add(2, best.indices[:, :, [0, 0]], best.values),
        x.index_put((torch.tensor([1, 0]), torch.tensor([-1, 2])), x[0, 0]),
        x.index_put((torch.tensor([1, 1]),), x[:2], accumulate=True),
    ),
    "products": lambda x: (
        *(x @ x.mT, x @ torch.ones(x.shape[3]), torch.einsum("nchw,ndhw->ncd", x, x)),
        *(
            F.linear(x, x[0, 0], x[0, 0, :, 0]),
            torch.baddbmm(x[0, :, :, :1], x[0], x[0].mT, beta=2),
        ),
    ),
    "attention": lambda x: (
        *(attend(x), attend(x, is_causal=True, scale=0.3), attend(x, attn_mask=MASK[None])),
        attend(x, attn_mask=x[..., :1] * MASK > 0),  # which hides all keys from some queries
        attend(x, attn_mask=x[..., :1] * MASK),
        F.scaled_dot_product_attention(x, x[:, :2] * 2, x[:, :4].sin(), enable_gqa=True),
    ),
}
LAYERS = {
    "same": (lambda: nn.Conv2d(8, 4, (2, 3), padding="same", dilation=(1, 2)), lambda x: x),
    "unbatched": (lambda: nn.Conv1d(8, 4, 3, groups=2), lambda x: x[0, :, 0]),
    "transposed": (lambda: nn.ConvTranspose2d(8, 6, 3, (2, 3), 1, (1, 0), 2), lambda x: x),
    "gru": (lambda: nn.GRU(8, 5, 2, batch_first=True, bidirectional=True), sequences),
    "gru without bias": (lambda: nn.GRU(8, 5, bias=False), sequences),
    "lstm": (lambda: nn.LSTM(8, 5, 2, dropout=0.5, proj_size=3), sequences),
    "gru cell": (lambda: nn.GRUCell(8, 5), lambda x: x[:, :, 0, 0]),
    "lstm cell": (lambda: nn.LSTMCell(8, 5), lambda x: x[:, :, 0, 0]),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), sequences),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:LSTM with projections")
@pytest.mark.parametrize("is_native", [True, False])
@pytest.mark.parametrize("name", NATIVE | LAYERS)
def test_rule(name, is_native, monkeypatch):
    """Without the library's lowerings, each operator's NumPy form must give the same."""
    if name in NATIVE:
        model = Net(lambda m, x: NATIVE[name](x))
    else:
        model = Net(lambda m, x: m.layer(LAYERS[name][1](x)))
        model.layer = LAYERS[name][0]().eval()
    if not is_native:
        for op, record in RECORDS.items():
            monkeypatch.setitem(RECORDS, op, replace(record, lower=None))
    frozen = freeze(model, strict=True)
    for shape in (2, 8, 7, 6), (3, 8, 6, 5):
        x = torch.randn(shape)
        assert_close(frozen(x), model(x))
        assert not [op for op in frozen.fallbacks(x) if is_native or "." in op]


FOREIGN = {
    "no rule": lambda x: (x.cumsum(2), *x.sort(1), x.flip(3), torch.fft.rfft(x).abs(), x.sign()),
    "options": lambda x: (
        *(F.avg_pool2d(x, 2, divisor_override=3), F.softplus(x, threshold=1), x.clamp(1, -1)),
        *(x.div(0.3, rounding_mode="floor"), x.round(decimals=1), x.norm(3, 1), *x.max(1)),
        *(
            F.interpolate(x, scale_factor=1.1),
            F.interpolate(x, 4, None, "bicubic", True, None, True),
        ),
    ),
    "in place": lambda x: (x + 1).index_fill_(1, torch.tensor([1]), 5).tril_().mul_(x.double()),
    "masked write": lambda x: (y := x + 1, y.__setitem__(x > 0, 3))[0],
    "views": lambda x: (x.unfold(2, 3, 2), x.diagonal(), x.view(torch.int32)),
    "empty": lambda x: torch.cat([x[:, :0], x, torch.empty(0)], 1),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_pytorch_runs_the_rest(name):
    model = Net(lambda m, x: FOREIGN[name](x))
    frozen = freeze(model, strict=True)
    for shape in (2, 8, 7, 6), (3, 8, 6, 5):
        x = torch.randn(shape)
        assert_close(frozen(x), model(x))
        assert any(op.startswith("aten.") for op in frozen.fallbacks(x))


@pytest.mark.parametrize("index", [-1, 5])
def test_a_bad_index_gets_the_models_error(index):
    model, indices = nn.Embedding(5, 3), torch.tensor([[0, 4, 2]])
    frozen = freeze(model, indices, strict=True)
    assert_close(frozen(indices), model(indices))
    with pytest.raises(IndexError):
        frozen(torch.tensor([[0, index, 2]]))


@pytest.mark.parametrize("batch_first", [False, True])
def test_attention_is_one_step(batch_first):
    def forward(m, x):
        tokens = sequences(x)
        padding = (tokens if batch_first else tokens.transpose(0, 1))[..., 0] > 9
        return (
            m.layer(tokens, tokens, tokens, need_weights=False)[0],
            m.layer(twice := tokens * 2, twice, twice, key_padding_mask=padding)[0],
            attend(x, is_causal=True),
            attend(x + 1, attn_mask=x[..., :1] * MASK > 0),
            F.scaled_dot_product_attention(x, x[:, :2] * 2, x[:, :2].sin(), enable_gqa=True),
        )

    model, x = Net(forward), torch.randn(2, 8, 7, 6)
    model.layer = nn.MultiheadAttention(8, 2, batch_first=batch_first).eval()
    frozen = freeze(model, strict=True)
    assert_close(frozen(x), model(x))
    kinds = [event.kind.split()[0] for event in frozen._trace((x,), {})]
    assert kinds.count("attention") == 5 and "softmax" not in kinds
