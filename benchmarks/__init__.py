"""The parts of `drupe bench` that serve Drupe's developers, and so are not installed.

In a clone, `kinds` and `sides` here extend the packages of those names in `drupe.bench`, and are
imported as parts of them: kinds/int16.py is `drupe.bench.kinds.int16`.
"""
