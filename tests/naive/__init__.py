"""A slow, obvious twin of each kernel. Nothing here imports segdask."""
