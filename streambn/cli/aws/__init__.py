"""`streambn aws` and its subcommands."""
