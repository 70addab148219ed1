"""What each op means: its schema, shape, value and bounds, and what it does to a NaN or Inf."""
