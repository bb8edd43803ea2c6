"""What a user's own files may hold. docs/tables.md states the same."""

MOST_COLUMNS = 50_000
MOST_CATEGORIES = 1_000
"""In one column. Each becomes a feature."""
MOST_CLASSES = 10_000
MOST_ROW_BYTES = 2**24
