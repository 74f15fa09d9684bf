"""Exact inference: queries, and scores and predictions for batches of events."""
