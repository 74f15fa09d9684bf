"""Learning from incomplete events by expectation maximisation (EM)."""
