"""From labelled datasets to a model."""
