"""Methods of recognition: describe one image, fit from tables, predict one image."""
