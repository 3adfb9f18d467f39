"""Input past these limits is refused before it is decoded."""

MAX_PIXELS = 175_000_000
MAX_RASTER_SIDE = 500_000  # of an image that is read in tiles
MAX_FILE_BYTES = 2**30
MAX_TEXT_BYTES = 2**20  # classes.txt and configs
MAX_CLASSES = 255  # a mask has one byte a pixel, and 255 is void
MAX_REGIONS = 2**16  # in a 16-bit PNG
MAX_POINTS = 5_000_000  # in one scan
