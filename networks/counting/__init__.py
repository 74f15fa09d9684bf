"""State codes to cell indices and counts."""
