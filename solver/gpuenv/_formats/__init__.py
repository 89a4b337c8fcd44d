"""Reading and writing files: gpuenv's lock, its exports, and other tools' dependency files."""
