"""Finds, validates and splits a data set."""
