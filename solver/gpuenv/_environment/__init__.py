"""Environments on disk: what they hold, installing into them, activating them and verifying them."""
