"""The coordinator's side of a change of network."""
