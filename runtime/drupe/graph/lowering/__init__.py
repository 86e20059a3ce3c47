"""How each operator becomes steps and views. Importing a module registers its lowerings."""

from . import composites, indices, recurrent, shortcuts, windows  # these import the others

__all__ = ["composites", "indices", "recurrent", "shortcuts", "windows"]
