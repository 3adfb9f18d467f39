"""Vocabularies of visual words, and the K-means that finds them."""

from segdask.vocabulary.clustering import kmeans

__all__ = ["kmeans"]
