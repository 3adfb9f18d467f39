"""Where a collection's images come from: files, patterns, lists, arrays and Dask collections."""
