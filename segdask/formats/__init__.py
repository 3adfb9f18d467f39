"""Other tools' files: images, masks, tables and folders of them, on any file system."""
