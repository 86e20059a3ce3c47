"""`drupe compile`: a model as a folder of C that builds with nothing but a compiler.

`inputs` reads the sizes that the model is to take. `coverage` plans the programs that those need,
by asking `conditions` for sizes at which no program's guards hold yet. `layout` numbers their steps
and gathers their weights, and `source` prints them as C. `parts` says which of the driver's
algorithms and kernels they can need, and `pruning` cuts the driver down to those. `folder` puts it
all together. The library runs the programs on Drupe's executor: see `templates/call.c`.
"""
