"""IP bytes per event. docs/traffic.md has the method and the results."""
