"""Diagnosing an environment or a program's folder from its files, without running them."""
