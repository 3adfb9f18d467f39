"""Indexing a tagged collection, and drawing on it: search, mine and collect."""
