"""Reading data files, and writing CSV and other files atomically."""
