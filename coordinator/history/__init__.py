"""History records of the sites' exact counts, and selections from them."""
