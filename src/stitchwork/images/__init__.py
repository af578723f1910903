"""Reading and resizing photos."""
