"""The choice of a network's arcs from a sample of state codes."""
