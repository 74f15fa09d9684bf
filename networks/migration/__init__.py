"""Changes of network, and what they do to counts."""
