"""Recognition from multiple segmentations (thesis, chapters 7 and 8): the default method."""
