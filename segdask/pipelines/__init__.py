"""The jobs, each a short chain of stages over a collection."""
