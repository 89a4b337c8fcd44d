"""What compiles a framework, or extensions for it."""
