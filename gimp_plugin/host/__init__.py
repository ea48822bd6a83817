"""The files that the installer copies into GIMP. They run in GIMP's Python and use absolute imports of each other.

The gimp3* modules are for GIMP 3. All others must also run on Python 2.7, which GIMP 2.10 embeds.
"""
