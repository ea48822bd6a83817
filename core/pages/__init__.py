"""From a photo of a screen or a slide to a page: detection, rectification and illumination."""
