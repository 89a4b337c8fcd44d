"""Locks: their content, their two files, and the audit of what they hold."""
