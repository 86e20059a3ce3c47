"""A model keeps the promises to the host that a primitive does."""

import os
import sys
import textwrap

from support.programs import ROOT, python

PRELUDE = """
import os, resource, signal, threading, time
from pathlib import Path
from drupe.graph.ir import Graph, Value, constant  # quicker to import than onnx

x = Value("x", np.dtype(np.float32), (None,) * 4)
graph = Graph([x])
y = graph.add("Relu", graph.add("Conv", x, constant(np.ones((8, 8, 3, 3), np.float32))))
graph.outputs = [graph.add("ReduceMean", graph.add("MaxPool", y, kernel_shape=(2, 2)))]
model = drupe.Model(graph, algorithm="direct")

def works(height, width):
    return abs(model(np.ones((1, 8, height, width), np.float32)).item() - 72) < 1e-3

def status(field):
    return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) << 10
"""


def in_a_new_process(code):
    python(
        PRELUDE + textwrap.dedent(code),
        PYTHONPATH=os.pathsep.join([str(ROOT / "tests"), *sys.path]),
    )


def test_a_fork_while_another_thread_plans():
    in_a_new_process("""
        from drupe.model import executable
        planning, plan = threading.Event(), executable.make_plan
        def slowly(*arguments, **keywords):
            planning.set()
            time.sleep(0.2)
            return plan(*arguments, **keywords)
        executable.make_plan = slowly
        threading.Thread(target=works, args=(9, 9)).start()
        planning.wait()
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(not works(40, 40))
        assert os.waitpid(child, 0)[1] == 0 and works(41, 40)
    """)


def test_a_failed_allocation_spoils_nothing():
    in_a_new_process("""
        drupe.set_num_threads(1)
        assert works(9, 9)
        huge = np.broadcast_to(np.float32(1), (1, 8, 9000, 9000))
        resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + (64 << 20), -1))
        for _ in range(3):
            try:
                model(huge)
                raise SystemExit("gigabytes were allocated")
            except MemoryError:
                assert works(9, 9) and works(10, 9)
    """)


def test_many_shapes_leave_memory_flat():
    """Counts what is mapped, as what is resident also follows the kernel's merging of pages."""
    count = int(os.environ.get("DRUPE_TEST_SHAPES", "3000"))
    in_a_new_process(f"""
        from drupe.model import executable
        executable.BINDING_BYTES = 1 << 20
        drupe.set_num_threads(1)  # on a busy host, a worker may first take its scratch at any time
        def mapped_after(numbers):
            for n in numbers:
                x = np.ones((1 + n // 1600, 8, 4 + n % 40, 4 + n // 40 % 40), np.float32)
                assert abs(model(x).item() - 72) < 1e-3
            return status("VmData")
        before = mapped_after(range({count} - 1, {count} - 1001, -1))
        assert (growth := mapped_after(range({count} - 1000)) - before) < 1 << 20, growth
        assert len(model.engine.executable.programs) == 1
    """)
