"""Letting each image find its own training set in a tagged collection (thesis, section 9.2)."""
