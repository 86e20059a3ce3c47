"""The parts of a GEMM kernel: a tile of sums, a reduction, a dot product and an epilogue."""
