"""The rules and patterns that entries of several families are built from. No op is defined here."""
