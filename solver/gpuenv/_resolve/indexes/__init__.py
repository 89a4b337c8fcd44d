"""Deciding which of the user's package indexes each PyPI package comes from."""
