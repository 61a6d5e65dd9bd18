"""Users' files and frames, and the guards on history. pandas is imported only once a table is read."""
