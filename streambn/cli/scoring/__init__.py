"""The commands that apply a model to the rows of a source."""
