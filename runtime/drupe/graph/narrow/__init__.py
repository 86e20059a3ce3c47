"""Puts a graph on 8 and 16 bits: a file that is quantised already, or chosen layers."""
