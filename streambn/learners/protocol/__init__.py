"""The messages between a driver and its workers, and their metered rounds."""
