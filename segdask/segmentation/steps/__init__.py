"""Steps that several segmenters share."""
