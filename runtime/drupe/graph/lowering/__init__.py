"""How each operator becomes steps and views. Importing a module registers its lowerings."""

from . import elementwise, moves, products, recurrent, reductions, windows

__all__ = ["elementwise", "moves", "products", "recurrent", "reductions", "windows"]
