"""Panel, lens and ISP models that the physical engine and the training simulator share."""
