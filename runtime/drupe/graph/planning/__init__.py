"""Turns a graph into programs.

`flow` lays the nodes out in a row, with jumps for branches and loops. From a `state`, which is a
place in that row and what is alive there, the `planner` lowers nodes for as far as one program can
go, and its `exits` hand on to the next state or to the host.
"""
