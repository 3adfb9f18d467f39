"""From the scores of regions to labels."""
