"""Parts that any detector can use. Each takes a whole batch."""
