"""Programs: what the library does for a part of a model, with sizes that are expressions.

`dims` is the algebra of sizes, and `tensors` of views. A `builder` collects typed `steps`, the
`fusions` rewrite them, `schedule` gives buffers their lifetimes, and `encoding` writes the plain
data that the executor in `templates/model/` binds and runs. Nothing here knows of graphs.
"""
