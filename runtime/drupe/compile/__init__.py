"""`drupe compile`: a model as a folder of C that builds with nothing but a compiler.

`layout` takes the one plan that the graph makes for the given shapes, and `source` prints its steps
as C. `parts` says which of the driver's algorithms and kernels they can need, and `pruning` cuts
the driver down to those. `folder` puts it all together, and `library` runs the result from Python.
"""
