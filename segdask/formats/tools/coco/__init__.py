"""COCO: a JSON file of images, categories and objects, for each split."""

from segdask.formats.tools.coco.coco_reader import CocoReader
from segdask.formats.tools.coco.coco_writer import Coco

__all__ = ["Coco", "CocoReader"]
