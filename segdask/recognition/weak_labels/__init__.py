"""Learning from tags and boxes."""
