"""Readers of native libraries: the GPU code in them and what they import. Nothing here runs a library."""
