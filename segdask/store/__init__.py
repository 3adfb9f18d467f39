"""Our Zarr layouts: shards, stores of images and results, the work store, and model files."""
