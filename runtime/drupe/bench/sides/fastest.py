"""The faster of ONNX Runtime and OpenVINO, for each case."""

from . import openvino, ort


def prepare(threads: int) -> str:
    return f"of ONNX Runtime {ort.prepare(threads)} and OpenVINO {openvino.prepare(threads)}"
