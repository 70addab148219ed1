"""`halve`: a half-precision model that is proven not to overflow."""
