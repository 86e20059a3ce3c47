"""Two processes that share a batch get the gradients of one process that has it all."""

import os
import sys

import pytest

from support.programs import run

torch = pytest.importorskip("torch")

import drupe.torch  # noqa: E402


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = torch.nn.Conv2d(3, 6, 3).to(memory_format=torch.channels_last)
        self.norm = torch.nn.BatchNorm2d(6).eval()  # or each process would have its own statistics
        self.lstm = torch.nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True)
        self.batch = torch.randn(8, 3, 6, 6)

    def forward(self, part):
        features = torch.relu(self.norm(self.conv(self.batch[part])))
        return self.lstm(features.flatten(2).mT)[0].square().mean()


def gradients(model, part):
    model(part).backward()
    return [parameter.grad for parameter in model.parameters()]


def work(rank, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(drupe.torch.convert(Model(), "all"))
    torch.save(gradients(model, slice(rank, None, 2)), f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_agree_with_one(tmp_path):
    done = run(
        sys.executable,
        __file__,
        tmp_path,
        GLOO_SOCKET_IFNAME="lo",
        DRUPE_VERBOSE=1,
        PYTHONPATH=os.pathsep.join(sys.path),
    )
    assert "lstm_backward" in done.stderr and "conv_backward_weights" in done.stderr
    assert "by running statistics relu" in done.stderr
    assert "Warning" not in done.stderr  # as of gradients whose strides do not match
    for model in Model(), drupe.torch.convert(Model()):
        expected = gradients(model, slice(None))
        for rank in range(2):
            found = torch.load(tmp_path / f"{rank}.pt")
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-7)


if __name__ == "__main__":
    torch.multiprocessing.start_processes(work, (sys.argv[1],), nprocs=2, start_method="fork")
