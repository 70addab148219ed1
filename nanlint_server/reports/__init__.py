"""Renders the results of `check` and the jobs. `registry.py` lists the formats."""
