"""The networks, behind one protocol, and their weights files."""
