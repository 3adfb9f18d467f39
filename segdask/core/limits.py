"""Input past these limits is refused before it is decoded."""

# These were chosen by hand, to bound the memory that one input can take.
MAX_PIXELS = 175_000_000
MAX_RASTER_SIDE = 500_000  # of an image that is read in tiles
MAX_FILE_BYTES = 2**30
MAX_NETWORK_BYTES = 2**29  # of an ONNX file, which must fit in a model file
MAX_TEXT_BYTES = 2**20  # a config, or one image's XML file
MAX_CLASSES_BYTES = 2**24  # a list of classes
MAX_POINTS = 5_000_000  # in one scan

# These follow from the file formats.
MAX_CLASSES = 65_535  # a mask has at most two bytes a pixel, and its highest value is void
MAX_REGIONS = 2**16  # in a 16-bit PNG
