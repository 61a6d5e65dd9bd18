"""What the families share: the search for a best set, and the arithmetic of faces, rows and counts."""
