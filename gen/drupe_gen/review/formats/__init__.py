"""Prints a comparison: as text, as Markdown, as a web page or as JSON."""
