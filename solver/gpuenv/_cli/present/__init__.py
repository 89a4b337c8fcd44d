"""Turning results into lines for the terminal and keys for JSON."""
