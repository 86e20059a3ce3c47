"""Drupe's generator: kernel declarations, their emitters, and the build of the library."""

SONAME = "libdrupe.so.0"  # the number changes only if a released program would break
