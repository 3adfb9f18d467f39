"""Features from a pretrained network: a small convolutional one, or a vision transformer."""
