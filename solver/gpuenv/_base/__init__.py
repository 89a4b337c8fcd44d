"""Plumbing that knows nothing of GPUs: errors, files, processes, HTTP, credentials and shell syntax."""
