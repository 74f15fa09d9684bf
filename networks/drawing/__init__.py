"""A network's graph as an image."""
