"""What a stored result depends on: our code, its libraries, and the user's functions."""
