"""The byte-level structure of containers: what FFmpeg neither exports nor writes, and whether a file is complete."""
