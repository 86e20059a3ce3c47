"""Eager PyTorch."""

import torch


def prepare(threads: int) -> str:
    torch.set_num_threads(threads)
    return str(torch.__version__).partition("+")[0]
