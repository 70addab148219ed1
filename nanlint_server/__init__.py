"""Find NaN, Inf and broadcast faults in tensor graphs, and compare graphs op by op."""

__version__ = "0.1.0"
