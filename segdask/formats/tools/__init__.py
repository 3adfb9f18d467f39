"""Other tools' datasets, read and written. A new format is added to `READ`, to `FORMATS`, or to both."""

from segdask.formats.tools.coco import Coco
from segdask.formats.tools.cvat import CvatShapes
from segdask.formats.tools.format import Format
from segdask.formats.tools.geojson import GeoJson
from segdask.formats.tools.img2dataset import Img2Dataset
from segdask.formats.tools.labelme import LabelMe
from segdask.formats.tools.native import Folder, WebDataset
from segdask.formats.tools.parquet import Parquet
from segdask.formats.tools.roboflow import RoboflowMasks
from segdask.formats.tools.voc import Cvat, Voc
from segdask.formats.tools.yolo import Yolo, YoloBoxes

READ: tuple[type[Format], ...] = (
    CvatShapes,
    Voc,
    Coco,
    LabelMe,
    Yolo,
    RoboflowMasks,
    Parquet,
    Img2Dataset,
)
"""Those that a folder is tried against, in this order."""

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
"""Those that `export` writes, by name."""
