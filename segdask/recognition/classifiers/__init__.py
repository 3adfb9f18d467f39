"""Classifiers of regions, one a module."""
