"""How a source lays out its images, labels and splits."""
