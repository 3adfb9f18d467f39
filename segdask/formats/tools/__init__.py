"""Other tools' datasets, read and written. A new format is added to `READ`, `FORMATS` or both."""

from segdask.formats.tools.coco import Coco, CocoReader
from segdask.formats.tools.cvat import CvatShapesReader
from segdask.formats.tools.format import Format
from segdask.formats.tools.geojson import GeoJson
from segdask.formats.tools.img2dataset import Img2DatasetReader
from segdask.formats.tools.labelme import LabelMe
from segdask.formats.tools.native import Folder, WebDataset
from segdask.formats.tools.parquet import Parquet, ParquetReader
from segdask.formats.tools.roboflow import RoboflowMasksReader
from segdask.formats.tools.voc import Cvat, Voc, VocReader
from segdask.formats.tools.yolo import Yolo, YoloBoxes, YoloReader

READ: tuple[type[Format], ...] = (
    CvatShapesReader,
    VocReader,
    CocoReader,
    LabelMe,
    YoloReader,
    RoboflowMasksReader,
    ParquetReader,
    Img2DatasetReader,
)
"""The formats that a folder is tried against, in this order."""

FORMATS: dict[str, type[Format]] = {
    "folder": Folder,
    "voc": Voc,
    "cvat": Cvat,
    "coco": Coco,
    "labelme": LabelMe,
    "yolo": Yolo,
    "yolo-boxes": YoloBoxes,
    "webdataset": WebDataset,
    "parquet": Parquet,
    "geojson": GeoJson,
}
"""The formats that `export` writes, by name."""
