"""Proving an environment by running real work in its own Python."""
