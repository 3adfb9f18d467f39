"""Features from a pretrained vision transformer. Running one needs the extra `deep`."""
