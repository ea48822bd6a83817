"""The GIMP filters: `host` runs inside GIMP, `worker` calls the core, and `install` sets up the plug-in."""
