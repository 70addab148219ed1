"""Editor features. Each is a function from a `View` and a position to the protocol's JSON."""
