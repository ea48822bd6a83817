"""Profile discovery and plug-in installation for GIMP."""
