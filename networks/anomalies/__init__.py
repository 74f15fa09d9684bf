"""Anomaly scores, their p-values and their reasons."""
