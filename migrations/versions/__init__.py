"""One file for each revision of the stored format."""
