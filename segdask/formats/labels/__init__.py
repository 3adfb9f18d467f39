"""Files of labels: masks, and tables of classes, tags and boxes."""
