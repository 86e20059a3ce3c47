"""Turns one call of a model into a graph, and finds out whether that graph is the whole story.

torch.export takes seconds for each shape, and torch.fx's tracer patches classes that other threads
are using. Watching a real call costs little more than the call.
"""
