"""The physical engine: bands and grids computed from a panel and a view."""
