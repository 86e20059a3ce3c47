"""The operators between a network's convolutions."""

__all__: list[str] = []
