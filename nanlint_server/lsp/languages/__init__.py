"""What the editor features need to know of each text format: one protocol, and one file a format."""
