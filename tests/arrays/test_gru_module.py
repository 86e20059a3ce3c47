"""drupe.GRU against torch.nn.GRU, and narrow weights in both recurrent modules."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import drupe


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected.detach().numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"bias": False}, {"num_layers": 3, "bidirectional": True, "batch_first": True}],
    ids=str,
)
def test_matches_pytorch(options):
    torch.manual_seed(0)
    module = torch.nn.GRU(7, 19, **options)
    first = module.batch_first
    gru = pickle.loads(pickle.dumps(drupe.GRU.from_state_dict(module.state_dict(), first)))
    x = torch.randn(4, 4, 7)
    _, state = module(x)
    for arguments in ((x,), (x, state.detach()), (x[0], state[:, 0].detach())):
        for found, expected in zip(gru(*arguments), module(*arguments), strict=True):
            assert_close(found, expected)

    lengths = [2, 4, 1, 3]
    packed, last = module(pack_padded_sequence(x, lengths, first, enforce_sorted=False))
    y, h = gru(x, lengths=lengths)
    assert_close(y, pad_packed_sequence(packed, first)[0])
    assert_close(h, last)


@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_narrow_weights_are_rounded_or_kept(kind, name, dtype):
    torch.manual_seed(0)
    module = getattr(torch.nn, kind)(7, 19, 2, bias=False, bidirectional=True)
    make, x = getattr(drupe, kind).from_state_dict, torch.randn(5, 1, 7)
    rounded = make(module.state_dict(), weights_dtype=name)
    kept = make(module.to(dtype).state_dict())
    assert len(pickle.dumps(kept)) < 0.6 * len(pickle.dumps(make(module.float().state_dict())))
    assert_close(rounded(x)[0], module(x)[0])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(kept))(x)[0], rounded(x)[0])


def test_mistakes_are_named():
    arrays = torch.nn.GRU(3, 4).state_dict()
    make = drupe.GRU.from_state_dict
    with pytest.raises(drupe.InvalidArgument, match=r"\(16, 4\), but must be \(3H, H\)$"):
        make(torch.nn.LSTM(3, 4).state_dict())
    with pytest.raises(drupe.InvalidArgument, match=r"not a key of torch\.nn\.GRU"):
        make(arrays | {"weight_hr_l0": arrays["weight_hh_l0"]})
    with pytest.raises(drupe.InvalidArgument, match="weights_iter has values that are too large"):
        make(arrays | {"weight_hh_l0": torch.full((12, 4), 1e5)}, weights_dtype="f16")
    with pytest.raises(drupe.InvalidArgument, match=r"state has shape \(2, 4\)"):
        make(arrays)(torch.ones(5, 2, 3), torch.ones(2, 4))
