"""Graphs, types, symbolic dims and positions. Knows no file format."""
