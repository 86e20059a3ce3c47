"""ONNX files: the importer, and a stand-in for ONNX Runtime's Python interface."""
