"""One module for each command. It reads the arguments, calls an operation and presents the result."""
