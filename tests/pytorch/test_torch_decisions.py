"""A frozen model decides as PyTorch does, where the last bit settles it."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import drupe.torch
from drupe.torch._recording.plans import CallPlan

LEVELS = torch.arange(256.0).view(1, 1, 16, 16) / 127.5 - 1
ONES = torch.ones(1, 1, 16, 16)
CASES = {
    "divisor": (lambda x: (F.conv2d(x, torch.ones(1, 1, 7, 7)) / 49).floor(), ONES),
    "average": (lambda x: F.avg_pool2d(x, 11, 1).floor(), ONES),
    "bytes": (lambda x: (x * 127.5 + 127.5).to(torch.uint8), LEVELS),
    "trunc": (lambda x: (x * 127.5 + 127.5).trunc(), LEVELS),
    "angle": (lambda x: torch.atan2(x * -1, x - 1), ONES * 0),
    "hardsigmoid": (lambda x: (F.hardsigmoid(x / 100 - 3) * 600).floor(), torch.arange(700.0)),
    "hardswish": (lambda x: (F.hardswish(x / 10) * 600).floor(), torch.arange(-40.0, 40)),
    "digits": (lambda x: x.log10().floor(), 10.0 ** torch.arange(11.0)),
    "variance": (lambda x: x.var(correction=41).floor(), torch.tensor([1.0, -1.0] * 41)),
}


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, x):
        return self.formula(x)


@pytest.mark.parametrize("case", CASES)
def test_the_same_answer(case):
    formula, x = CASES[case]
    frozen = drupe.torch.freeze(Formula(formula).eval())
    for _ in range(3):
        assert torch.equal(frozen(x), formula(x))


def test_an_infinity_does_not_excuse_a_nan_elsewhere(monkeypatch):
    def spoiled(plan, inputs):
        found = results(plan, inputs)
        found[0][1] = torch.nan
        return found

    model, x, results = Formula(lambda x: x * 2), torch.tensor([torch.inf, 1, 2]), CallPlan.results
    assert torch.equal(drupe.torch.freeze(model, x, strict=True)(x), x * 2)
    monkeypatch.setattr(CallPlan, "results", spoiled)
    with pytest.raises(drupe.Unsupported, match="does not give the model's results"):
        drupe.torch.freeze(model, x, strict=True)
