"""Clustering, graphs and other numerical building blocks that all algorithms share."""
