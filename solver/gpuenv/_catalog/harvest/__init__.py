"""Measuring for the database: `run` harvests a framework, `local` one file and `packages` any other package."""
