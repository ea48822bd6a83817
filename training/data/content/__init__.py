"""Clean training images: collected photographs, and screen content and textures rendered from a seed."""
