"""How much of each source has been counted."""
