"""A server may fork while another of its threads loads a model."""

import subprocess
import sys
from pathlib import Path

MODEL = Path(__file__).parents[1] / "released/calibration-1/model.onnx"

FORKS_DURING_AN_IMPORT = """
import os, signal, sys, threading, time
import drupe

importing = threading.Event()

def linger(event, args):
    if event == "open" and str(args[0]).endswith("schemas.tsv") and not importing.is_set():
        importing.set()
        time.sleep(0.1)

sys.addaudithook(linger)
threading.Thread(target=drupe.load, args=sys.argv[1:]).start()
assert importing.wait(60)
if not os.fork():
    signal.alarm(20)
    drupe.load(sys.argv[1])
    os._exit(0)
assert os.wait()[1] == 0
"""


def test_a_child_can_load_though_the_first_load_was_under_way():
    subprocess.run([sys.executable, "-c", FORKS_DURING_AN_IMPORT, MODEL], check=True)
