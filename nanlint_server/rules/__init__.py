"""Turns facts into findings. Each rule is one module, and its docstring is its manual page."""
