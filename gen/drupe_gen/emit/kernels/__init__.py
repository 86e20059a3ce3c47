"""An emitter for each family of kernels."""
