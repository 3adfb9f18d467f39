"""Runs functions of one image over collections of any size, resumably and in bounded memory."""
