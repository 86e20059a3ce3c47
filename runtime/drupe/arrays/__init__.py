"""The NumPy level: arrays in, arrays out."""
