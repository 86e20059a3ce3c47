"""The parts of kernels that are compiled for one shape, which `drupe gen --kernel` emits."""
