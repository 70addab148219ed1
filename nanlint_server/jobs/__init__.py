"""The jobs that run a graph: `parity` and `probe`."""
