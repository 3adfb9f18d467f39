"""Laser scans and their calibrations: KITTI's, PLY and LAS are read, and PLY is written."""

import io
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from segdask.core.errors import ImageError, SegdaskError
from segdask.core.extras import require
from segdask.core.limits import MAX_FILE_BYTES, MAX_POINTS, MAX_TEXT_BYTES
from segdask.core.types import Doubles, Scan
from segdask.formats import files
from segdask.formats.dataset import Entry, Reader, Record

PARTS = ("scan", "calibration")
_SUFFIXES = ("bin", "ply", "las", "laz", "BIN", "PLY", "LAS", "LAZ")
_KITTI_POINT_BYTES = 16  # x, y, z and reflectance, each a float32
_PLY_TYPES = {"float64": "double", "uint8": "uchar", "uint16": "ushort"}
# A cloud of ours starts with this, then a CRC-32 of the rest in hexadecimal digits.
_STAMP = b"ply\nformat binary_little_endian 1.0\ncomment segdask, model-labelled "
_CHECKSUM_DIGITS = 8


def holds_scans(folder: str) -> bool:
    return any(path.rpartition(".")[2] in _SUFFIXES for path in files.every_file(folder))


def read_with_scans(
    reader: Reader, scans: str, calibrations: str, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    """Add each image's scan, if it has one, and its calibration.

    `calibrations` is a folder with a file for each image, or one file for all of them.
    """
    for record in reader(entries, parts):
        if "scan" in parts and not record.error:
            yield _with_scan(record, scans, calibrations)
        else:
            yield record


def _with_scan(record: Record, scans: str, calibrations: str) -> Record:
    candidates = (f"{scans}/{record.name}.{suffix}" for suffix in _SUFFIXES)
    scan = next(filter(files.exists, candidates), None)
    if scan is None:
        return record
    is_shared = calibrations.lower().endswith(".txt")
    calibration = calibrations if is_shared else f"{calibrations}/{record.name}.txt"
    if not files.exists(calibration):
        cause = f"its scan {scan} has no calibration: {calibration} is missing"
        return record.failed(cause)
    if files.size(scan) > MAX_FILE_BYTES or files.size(calibration) > MAX_TEXT_BYTES:
        cause = f"its scan {scan}, or the calibration, is past the limit for a file"
        return record.failed(cause)
    origins = {"scan": scan, "calibration": calibration}
    contents = {part: files.read(url) for part, url in origins.items()}
    return Record(record.name, record.parts | contents, record.origins | origins)


def decode_scan(parts: dict[str, bytes], origins: dict[str, str]) -> Scan:
    """Return a record's finite points, with the matrix that projects them into its image."""
    origin = origins["scan"]
    points = _decode_points(parts["scan"], origin)
    if not len(points):
        raise ImageError(f"its scan {origin} has no points")
    finite = np.isfinite(points).all(1)
    if not finite.any():
        raise ImageError(f"its scan {origin} has no finite points")
    projection = _decode_calibration(parts["calibration"], origins["calibration"])
    n_dropped = int((~finite).sum())
    return Scan(points[finite], projection, origin, n_dropped)


def _decode_points(data: bytes, origin: str) -> Doubles:
    try:
        if data.startswith(b"ply"):
            return _decode_ply(data, origin)
        if data.startswith(b"LASF"):
            return _decode_las(data, origin)
        return _decode_kitti(data, origin)
    except SegdaskError:
        raise
    except Exception as error:  # the readers raise many types
        raise ImageError(f"its scan {origin} is damaged or cut short: {error}") from None


def _decode_ply(data: bytes, origin: str) -> Doubles:
    header = data[: data.index(b"end_header")].split()
    n_points = int(header[header.index(b"vertex") + 1])
    _require_within_limit(n_points, origin)
    vertices = require("plyfile", "scans").PlyData.read(io.BytesIO(data))["vertex"]
    return np.column_stack([vertices[axis] for axis in "xyz"]).astype(np.float64)


def _decode_las(data: bytes, origin: str) -> Doubles:
    with require("laspy", "scans").open(io.BytesIO(data)) as file:
        n_points = file.header.point_count
        _require_within_limit(n_points, origin)
        points = file.read().xyz
    if len(points) < n_points:
        raise ValueError(f"it has {len(points):,} of its {n_points:,} points")
    return points


def _decode_kitti(data: bytes, origin: str) -> Doubles:
    n_points, left_over = divmod(len(data), _KITTI_POINT_BYTES)
    if left_over or origin.lower().endswith((".ply", ".las", ".laz")):
        raise ValueError("it is not PLY, LAS, or KITTI's 16 bytes for each point")
    _require_within_limit(n_points, origin)
    with np.errstate(invalid="ignore"):
        return np.frombuffer(data, "<f4").reshape(-1, 4)[:, :3].astype(np.float64)


def _require_within_limit(n_points: int, origin: str) -> None:
    if n_points > MAX_POINTS:
        raise ImageError(
            f"its scan {origin} has {n_points:,} points, past the limit of {MAX_POINTS:,}"
        )


def _decode_calibration(data: bytes, origin: str) -> Doubles:
    """Return the matrix from a point to the image: `P`, or KITTI's P2 R0_rect Tr_velo_to_cam."""
    lines = _calibration_lines(data, origin)

    def matrix(names: tuple[str, ...], n_columns: int, needed: bool = True) -> Doubles:
        """Return the first of these matrices that is given, padded to 4×4; or the identity."""
        padded = np.eye(4)
        numbers = next((lines[name.lower()] for name in names if name.lower() in lines), [])
        if not numbers and not needed:
            return padded
        try:
            padded[:3, :n_columns] = np.array(numbers, float).reshape(3, n_columns)
        except ValueError:
            raise ImageError(
                f"its calibration {origin} needs a line `{names[0]}:` with {3 * n_columns} numbers"
            ) from None
        return padded

    camera = matrix(("P2", "P"), 4)
    rectification = matrix(("R0_rect", "R_rect"), 3, needed=False)
    scanner_to_camera = matrix(("Tr_velo_to_cam", "Tr_velo_cam", "Tr"), 4, needed="p" not in lines)
    projection = (camera @ rectification @ scanner_to_camera)[:3]
    if not np.isfinite(projection).all() or np.linalg.matrix_rank(projection[:, :3]) < 3:
        raise ImageError(f"its calibration {origin} is not that of a camera")
    return projection


def _calibration_lines(data: bytes, origin: str) -> dict[str, list[str]]:
    """Return the words of each line `name: numbers`, by its name in lower case."""
    try:
        text = data.decode("utf-8-sig").replace("\x1a", "")  # DOS's end-of-file mark
    except UnicodeDecodeError:
        raise ImageError(f"its calibration {origin} is not UTF-8 text") from None
    lines = (line.replace(":", " ").split() for line in text.splitlines())
    return {words[0].lower(): words[1:] for words in lines if words}


def encode_cloud(columns: dict[str, np.ndarray], comments: Sequence[str]) -> bytes:
    """Return a binary PLY file whose vertices have these columns as their properties."""
    fields = [(name, column.dtype) for name, column in columns.items()]
    vertices = np.rec.fromarrays(list(columns.values()), fields)
    lines = [f"comment {comment}" for comment in comments]
    lines.append(f"element vertex {len(vertices)}")
    lines += [f"property {_PLY_TYPES[dtype.name]} {name}" for name, dtype in fields]
    lines.append("end_header")
    header = "\n" + "\n".join(lines) + "\n"
    return _stamped(header.encode("ascii", "backslashreplace") + vertices.tobytes())


def is_our_cloud(data: bytes) -> bool:
    """Tell whether a file is just as `encode_cloud` made it."""
    body = data[len(_STAMP) + _CHECKSUM_DIGITS :]
    return data == _stamped(body)


def _stamped(body: bytes) -> bytes:
    checksum = f"{zlib.crc32(body):0{_CHECKSUM_DIGITS}x}"
    return _STAMP + checksum.encode() + body
