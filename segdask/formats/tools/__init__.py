"""Other tools' datasets, read and written. A new format is added to `FORMATS`."""

from segdask.formats.tools.coco import Coco
from segdask.formats.tools.format import Format
from segdask.formats.tools.geojson import GeoJson
from segdask.formats.tools.labelme import LabelMe
from segdask.formats.tools.native import Folder, WebDataset
from segdask.formats.tools.parquet import Parquet
from segdask.formats.tools.voc import Cvat, Voc
from segdask.formats.tools.yolo import Yolo, YoloBoxes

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
