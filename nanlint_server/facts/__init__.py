"""What can be known of a value, for every input. Each kind has a file, with the join of two such facts."""
