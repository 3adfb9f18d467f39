"""The segmenters that rest on a learned map of boundaries, and their models."""
