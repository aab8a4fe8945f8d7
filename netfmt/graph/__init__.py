"""The typed graph, which knows no file format."""
