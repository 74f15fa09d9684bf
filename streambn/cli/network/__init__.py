"""`streambn network` and its subcommands."""
