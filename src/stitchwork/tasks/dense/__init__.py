"""Tasks whose labels lie on the photo: a value for each pixel, or boxes."""
