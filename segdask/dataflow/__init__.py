"""Runs functions of one image over collections of any size: stored, resumable and in bounded memory."""
