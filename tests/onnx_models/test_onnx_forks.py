"""A server may fork while another of its threads loads a model."""

import subprocess
import sys

import pytest

from support.onnx_support import model

FORKS_DURING_AN_IMPORT = """
import os, signal, sys, threading, time
import drupe

importing = threading.Event()

def linger(event, args):
    if event == "open" and sys.argv[2] in str(args[0]) and not importing.is_set():
        importing.set()
        time.sleep(0.1)

sys.addaudithook(linger)
threading.Thread(target=drupe.load, args=sys.argv[1:2]).start()
assert importing.wait(60)
if not os.fork():
    signal.alarm(20)
    drupe.load(sys.argv[1])
    os._exit(0)
assert os.wait()[1] == 0
"""


@pytest.mark.parametrize("late_file", ["schemas.tsv", "contrib/"])
def test_a_child_can_load_though_the_first_load_was_under_way(late_file, tmp_path):
    made = model("(float[3] x) => (y) { y = com.microsoft.Gelu(x) }", domains=["com.microsoft"])
    (path := tmp_path / "m.onnx").write_bytes(made.SerializeToString())
    subprocess.run([sys.executable, "-c", FORKS_DURING_AN_IMPORT, path, late_file], check=True)
