"""drupe.LSTM, and the primitives' gradients, against torch.nn.LSTM."""

import pickle

import numpy as np
import pytest

import drupe
from support.lstm_reference import Problem, run

torch = pytest.importorskip("torch")
rnn = torch.nn.utils.rnn

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def make(*sizes, **options):
    torch.manual_seed(0)
    return torch.nn.LSTM(*sizes, **options)


def random_state(module, *batch):
    stacks = module.num_layers * (1 + module.bidirectional)
    sizes = module.proj_size or module.hidden_size, module.hidden_size
    return tuple(torch.randn(stacks, *batch, size) for size in sizes)


def assert_close(got, expected):
    for a, b in zip((got[0], *got[1]), (expected[0], *expected[1]), strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b.detach().numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_layers": 3, "bidirectional": True},
        {"num_layers": 2, "bidirectional": True, "proj_size": 7, "batch_first": True},
        {"num_layers": 2, "bias": False},
    ],
    ids=str,
)
def test_matches_pytorch(isa, options):
    module = make(11, 21, **options)
    lstm = drupe.LSTM.from_state_dict(module.state_dict(), module.batch_first)
    x = torch.randn(5, 6, 11)
    steps, batch = (6, 5) if module.batch_first else (5, 6)
    state = random_state(module, batch)
    assert_close(lstm(x.numpy()), module(x))
    assert_close(lstm(x, state), module(x, state))
    one = random_state(module)
    assert_close(lstm(x[0], one), module(x[0], one))

    lengths = [3, 1, 4, 2, 4, 1][:batch]
    y, last = module(rnn.pack_padded_sequence(x, lengths, module.batch_first, False), state)
    y, _ = rnn.pad_packed_sequence(y, module.batch_first, total_length=steps)
    for given in (lengths, np.array(lengths, np.uint8), torch.tensor(lengths)):
        assert_close(lstm(x, state, given), (y, last))


@pytest.mark.parametrize("projection", [0, 9])
def test_every_gradient_matches_pytorch(isa, projection):
    lengths = (2, 4, 1, 3, 4)
    problem = Problem(5, 5, 13, 19, P=projection, direction="concat", lengths=lengths)
    inputs, diffs = problem.arrays()
    leaves = {n: torch.tensor(inputs[n], dtype=float, requires_grad=True) for n in problem.dims()}
    parameters = {}
    for d, suffix in enumerate(("l0", "l0_reverse")):
        parameters[f"weight_ih_{suffix}"] = leaves["weights_layer"][0, d].flatten(1).T
        parameters[f"weight_hh_{suffix}"] = leaves["weights_iter"][0, d].flatten(1).T
        parameters[f"bias_ih_{suffix}"] = leaves["bias"][0, d].flatten()
        if projection:
            parameters[f"weight_hr_{suffix}"] = leaves["weights_projection"][0, d].T
    module = make(13, 19, bidirectional=True, proj_size=projection, dtype=float)
    for name, parameter in module.named_parameters():
        parameters.setdefault(name, torch.zeros_like(parameter))
    x = rnn.pack_padded_sequence(leaves["src_layer"], lengths, enforce_sorted=False)
    state = leaves["src_iter"][0], leaves["src_iter_c"][0]
    y, (h, c) = torch.func.functional_call(module, parameters, (x, state))
    y, _ = rnn.pad_packed_sequence(y, total_length=5)
    torch.autograd.backward(
        (y, h[None], c[None]), [torch.tensor(d).double() for d in diffs.values()]
    )

    results = run(problem, inputs, diffs)
    for name, leaf in leaves.items():
        np.testing.assert_allclose(results[f"diff_{name}"], leaf.grad, atol=2e-5, err_msg=name)


@pytest.fixture
def arrays():
    module = make(5, 8, num_layers=2)
    return {key: value.numpy() for key, value in module.state_dict().items()}


@pytest.fixture
def x():
    return np.random.default_rng(0).standard_normal((9, 3, 5), np.float32)


def test_pieces_give_the_whole(isa, arrays, x):
    lstm = drupe.LSTM.from_state_dict(arrays)
    state, pieces = None, []
    for piece in np.split(x, [1, 1, 4]):
        y, state = lstm(piece, state)
        pieces.append(y)
    np.testing.assert_equal((np.concatenate(pieces), state), lstm(x))


def test_any_ordinary_array_gives_the_clean_result(arrays, x):
    lstm = drupe.LSTM.from_state_dict(arrays)
    read_only = x.copy()
    read_only.flags.writeable = False
    spaced, backwards = np.repeat(x, 2, axis=2)[..., ::2], x[::-1].copy()[::-1]
    for odd in (np.asfortranarray(x), spaced, backwards, read_only, x.astype(">f4")):
        np.testing.assert_equal(lstm(odd), lstm(x))
    assert lstm(x[:, :0])[0].shape == (9, 0, 8)


def test_it_keeps_its_own_copy_and_pickles(arrays, x):
    lstm = drupe.LSTM.from_state_dict(arrays, batch_first=True)
    expected = lstm(x)
    for array in arrays.values():
        array[:] = 0
    np.testing.assert_equal(pickle.loads(pickle.dumps(lstm))(x), expected)


def test_takes_parameters_that_require_gradients(arrays, x):
    parameters = dict(make(5, 8, num_layers=2).named_parameters())
    from_arrays = drupe.LSTM.from_state_dict(arrays)
    np.testing.assert_equal(drupe.LSTM.from_state_dict(parameters)(x), from_arrays(x))


def test_a_missing_or_misshapen_key_is_named(arrays):
    for key, array in arrays.items():
        with pytest.raises(drupe.InvalidArgument, match=key):
            drupe.LSTM.from_state_dict({k: v for k, v in arrays.items() if k != key})
        for bad in (array[:-1], array[None], array.astype(float), None):
            with pytest.raises(drupe.InvalidArgument, match=key):
                drupe.LSTM.from_state_dict(arrays | {key: bad})
    with pytest.raises(drupe.InvalidArgument, match=r"'head\.weight' is not a key"):
        drupe.LSTM.from_state_dict(arrays | {"head.weight": np.zeros(1, np.float32)})


STATE = np.zeros((2, 3, 8), np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": np.zeros((9, 3, 5))}, r"x.astype\(np.float32\)"),
        ({"x": np.zeros((9, 3, 5), np.int32)}, r"x.astype\(np.float32\)"),
        ({"x": np.zeros((9, 3, 4), np.float32)}, r"x has shape \(9, 3, 4\)"),
        ({"state": STATE}, "state must be a pair"),
        ({"state": (STATE[:1], STATE)}, r"h has shape \(1, 3, 8\), but must have \(2, 3, 8\)"),
        ({"state": (STATE, STATE.reshape(3, 2, 8))}, "c has shape"),
        ({"lengths": [1, 2]}, "lengths has 2 entries"),
        ({"lengths": range(10**12)}, "lengths has more entries"),
        ({"lengths": [1, 2, 10]}, r"lengths\[2\] is 10"),
        ({"lengths": [1, 2**32, 1]}, r"lengths\[1\] is 4294967296"),
        ({"lengths": [1, 2.0, 3]}, r"lengths\[1\] must be an integer"),
        ({"lengths": 3}, "lengths must be a sequence"),
    ],
)
def test_bad_calls_are_refused(arrays, x, options, message):
    with pytest.raises(drupe.InvalidArgument, match=message):
        drupe.LSTM.from_state_dict(arrays)(**{"x": x} | options)
