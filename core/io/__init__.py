"""File I/O: images, videos, the media interface over both, atomic writes and installation manifests."""

# Defined here because training needs it on machines without libvips, which `images` imports.
_RAW_SUFFIX_LIST = ".3fr .arw .cr2 .cr3 .crw .dng .iiq .nef .nrw .orf .pef .raf .raw .rw2 .rwl .srw .x3f"
RAW_SUFFIXES = frozenset(_RAW_SUFFIX_LIST.split())
