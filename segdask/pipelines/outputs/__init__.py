"""Writing results to a folder or a store, and reading them back."""
