"""Packages that come as source code: sdists, repositories and folders."""
