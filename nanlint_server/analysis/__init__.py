"""One forward walk that gives facts about every value. It does no I/O."""
