"""Reads files into the IR, prints it, and writes fixes as text edits."""
