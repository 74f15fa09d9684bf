"""`streambn classifier` and its subcommands."""
