"""Benchmarks of `network learn`."""
