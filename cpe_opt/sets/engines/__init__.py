"""Ways to search families that have no fast exact oracle."""
