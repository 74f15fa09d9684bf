"""The rounds in which workers agree on one schema."""
