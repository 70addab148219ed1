"""What a backend accepts."""
