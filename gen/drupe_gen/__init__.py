"""Drupe's generator: kernel declarations, their emitters, and the build of the library."""
