"""Elementary functions and activations on vectors."""
