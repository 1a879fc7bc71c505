"""A module for each format, with its readers and writers. Readers give records, and clean nothing."""
