"""The PeachPy emitters. Only this package imports PeachPy."""
