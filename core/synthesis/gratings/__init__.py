"""The gratings engine: interference between layers of lines, rings, rays, dots and waves."""
