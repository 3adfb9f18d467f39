"""YOLO: a text file for each image, with a line for each object.

A line has a class's number, and then a box or a polygon in coordinates from 0 to 1.
"""

from segdask.formats.tools.yolo.yolo_reader import YoloReader
from segdask.formats.tools.yolo.yolo_splits import with_described_splits
from segdask.formats.tools.yolo.yolo_writer import Yolo, YoloBoxes

__all__ = ["Yolo", "YoloBoxes", "YoloReader", "with_described_splits"]
