"""Raw tables, the schema that interprets their columns, and rows encoded against it."""
