"""What a model means, whatever its sizes.

Importers fill the `ir`. `operators` has a record for each operator, `passes` and `narrow` rewrite a
graph when it is loaded, and `planning` turns its nodes into programs.
"""
