"""Asking NVIDIA's driver about this machine, and reading what its tools print elsewhere."""
