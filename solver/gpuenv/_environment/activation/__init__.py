"""What an environment sets when it is activated, and when its Python starts without that."""
