"""Classifiers as feature extractors."""
