"""What the tests of drupe.torch.freeze share."""

import torch
from torch import nn
from torch.utils._pytree import tree_leaves


def assert_close(ours, theirs):
    assert type(ours) is type(theirs)
    for mine, expected in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        is_rounded = expected.numel() and (expected.is_floating_point() or expected.is_complex())
        scale = expected.detach().abs().max().item() if is_rounded else 0
        torch.testing.assert_close(mine, expected, rtol=0, atol=2e-4 * scale)


def with_statistics(model):
    """A new batch norm does nothing, which would hide a wrong folding."""
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.5, 2)
            if layer.affine:
                layer.weight.data.uniform_(0.5, 1.5)
                layer.bias.data.normal_(0, 0.2)
    return model.eval()


class Net(nn.Module):
    """Layers of eight channels for a function to use."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.a, self.b = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1, bias=False)
        self.point, self.depth = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 3, stride=2, groups=8)
        self.norm, self.lstm = nn.BatchNorm2d(8), nn.LSTM(8, 4)
        self.gain = nn.Parameter(torch.randn(8, 1, 1))
        with_statistics(self)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def steps(frozen, *args):
    """The operators of each step that does more than copy."""
    events = frozen._trace(args, {})
    return [" + ".join(x.ops) for x in events if x.ops[0] not in ("Output", "Reshape")]
