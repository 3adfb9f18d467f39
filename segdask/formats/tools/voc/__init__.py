"""PASCAL VOC: boxes in XML files, and indexed masks. CVAT's "Segmentation mask" has colours."""

from segdask.formats.tools.voc.voc_reader import VocReader
from segdask.formats.tools.voc.voc_writer import Cvat, Voc

__all__ = ["Cvat", "Voc", "VocReader"]
