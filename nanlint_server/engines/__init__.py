"""Runs a graph, and makes the inputs and the missing weights that it needs."""
