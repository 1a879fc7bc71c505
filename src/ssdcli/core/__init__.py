"""What every layer shares: types, boxes, pictures, files and errors."""
