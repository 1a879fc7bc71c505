"""Writes a model for other runtimes, and proves the result."""
