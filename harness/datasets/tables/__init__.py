"""A user's own tables, as text or Parquet. pyarrow parses them, and these modules say what the cells mean."""
