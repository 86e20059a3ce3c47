"""Drupe in PyTorch: layers with autograd, `convert` to swap them in, and `freeze` for inference.

Importing this module moves all of Drupe's work to PyTorch's threads.
"""

from pathlib import Path

try:
    import torch as _torch
except ModuleNotFoundError as error:
    error.add_note("drupe.torch needs PyTorch: install drupe[torch]")
    raise

from .._library import lib as _lib
from .._public import publish as _publish
from ._convert import convert, revert
from ._freeze import Frozen, freeze
from ._layers import (
    GRU,
    LSTM,
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    Linear,
)
from ._parts import NotFrozenWarning

__all__ = [
    "GRU",
    "LSTM",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Frozen",
    "Linear",
    "NotFrozenWarning",
    "convert",
    "freeze",
    "revert",
]

_publish(__name__)

# If this fails, PyTorch was built without OpenMP, and Drupe keeps its own threads.
_lib.drupe_use_openmp(bytes(Path(_torch.__file__).parent / "lib" / "libtorch_cpu.so"))
