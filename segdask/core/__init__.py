"""Types, errors, limits and the few kernels that every algorithm shares."""
