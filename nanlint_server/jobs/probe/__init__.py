"""Searches for an input that makes an output NaN or Inf, and names the op where that is born."""
