"""Measuring wheels and conda packages: `run` harvests an index, `local` one file, and `store` keeps the records."""
