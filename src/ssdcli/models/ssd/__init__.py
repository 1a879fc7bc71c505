"""The one-stage detector: SSD, and its relatives as settings."""
