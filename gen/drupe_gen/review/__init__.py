"""Inspects and compares listings. Nothing here needs PeachPy or the compiled library.

`sources` fetches listings, `listing` splits them into kernels, `machine_code` decodes those,
`figures` and `mca` rate them, `compare` sets two sides against each other, and `formats` prints.
"""
