"""Features that find buildings, from laser scans and from edges (thesis, section 9.1)."""
