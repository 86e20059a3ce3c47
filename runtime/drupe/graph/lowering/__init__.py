"""How each operator becomes steps and views. Importing a module registers its lowerings."""

from . import composites, elementwise, moves, products, recurrent, reductions, windows

__all__ = ["composites", "elementwise", "moves", "products", "recurrent", "reductions", "windows"]
