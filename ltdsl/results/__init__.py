"""A result as plain data: its record, what of it may be shared, and its file. It knows no earlier stage."""
