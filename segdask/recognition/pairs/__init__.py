"""Finding and outlining each instance of an object by its parts (Arora and Ahuja, 2007)."""
