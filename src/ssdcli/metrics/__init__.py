"""Scores detections against annotations. Nothing here sees a model."""
