"""What joins a backbone's maps to a head."""
