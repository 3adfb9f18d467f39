"""Laser scans and their calibrations: KITTI's, PLY and LAS are read, and PLY is written."""

import io
import logging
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
_TYPES = {"float64": "double", "uint8": "uchar", "uint16": "ushort"}
_STAMP = b"ply\nformat binary_little_endian 1.0\ncomment segdask, model-labelled "

log = logging.getLogger("segdask")


def holds_scans(folder: str) -> bool:
    return any(path.rpartition(".")[2] in _SUFFIXES for path in files.every_file(folder))


def read_with_scans(
    reader: Reader, scans: str, calibrations: str, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    """Add each image's scan, if it has one, and its calibration: its own in a folder, or one file for all."""
    for record in reader(entries, parts):
        urls = (f"{scans}/{record.name}.{suffix}" for suffix in _SUFFIXES)
        if (
            record.error
            or "scan" not in parts
            or not (url := next(filter(files.exists, urls), None))
        ):
            yield record
            continue
        own = (
            calibrations
            if calibrations.lower().endswith(".txt")
            else f"{calibrations}/{record.name}.txt"
        )
        if not files.exists(own):
            yield record._replace(
                parts={}, error=f"its scan {url} has no calibration: {own} is missing"
            )
        elif files.size(url) > MAX_FILE_BYTES or files.size(own) > MAX_TEXT_BYTES:
            yield record._replace(
                parts={}, error=f"its scan {url}, or the calibration, is past the limit for a file"
            )
        else:
            origins = {"scan": url, "calibration": own}
            yield Record(
                record.name,
                record.parts | {p: files.read(u) for p, u in origins.items()},
                record.origins | origins,
            )


def decode_scan(parts: dict[str, bytes], origins: dict[str, str]) -> Scan:
    points = _decode_points(parts["scan"], origin := origins["scan"])
    finite = np.isfinite(points).all(1)
    if not finite.any():
        raise ImageError(f"its scan {origin} has no {'finite ' * bool(len(points))}points")
    projection = _decode_calibration(parts["calibration"], origins["calibration"])
    return Scan(points[finite], projection, origin, int((~finite).sum()))


def _decode_points(data: bytes, origin: str) -> Doubles:
    try:
        if data.startswith(b"ply"):
            header = data[: data.index(b"end_header")].split()
            _require_few(int(header[header.index(b"vertex") + 1]), origin)
            table = require("plyfile", "scans").PlyData.read(io.BytesIO(data))["vertex"]
            return np.column_stack([table[axis] for axis in "xyz"]).astype(np.float64)
        if data.startswith(b"LASF"):
            with require("laspy", "scans").open(io.BytesIO(data)) as file:
                _require_few(count := file.header.point_count, origin)
                if len(points := file.read().xyz) < count:
                    raise ValueError(f"it has {len(points):,} of its {count:,} points")
                return points
        if len(data) % 16 or origin.lower().endswith((".ply", ".las", ".laz")):
            raise ValueError("it is not PLY, LAS, or KITTI's 16 bytes for each point")
        _require_few(len(data) // 16, origin)
        with np.errstate(invalid="ignore"):
            return np.frombuffer(data, "<f4").reshape(-1, 4)[:, :3].astype(np.float64)
    except SegdaskError:
        raise
    except Exception as error:  # the readers raise many types
        raise ImageError(f"its scan {origin} is damaged or cut short: {error}") from None


def _require_few(count: int, origin: str) -> None:
    if count > MAX_POINTS:
        raise ImageError(
            f"its scan {origin} has {count:,} points, past the limit of {MAX_POINTS:,}"
        )


def _decode_calibration(data: bytes, origin: str) -> Doubles:
    """Return the matrix from a point to the image: `P`, or as KITTI has it, P2 · R0_rect · Tr_velo_to_cam."""
    try:
        lines = (
            line.replace(":", " ").split()
            for line in data.decode("utf-8-sig").replace("\x1a", "").splitlines()
        )
        rows = {words[0].lower(): words[1:] for words in lines if words}
    except UnicodeDecodeError:
        raise ImageError(f"its calibration {origin} is not UTF-8 text") from None

    def matrix(names: tuple[str, ...], columns: int, needed: bool = True) -> Doubles:
        whole, words = (
            np.eye(4),
            next((rows[name.lower()] for name in names if name.lower() in rows), None),
        )
        try:
            whole[:3, :columns] = (
                np.array(words, float).reshape(3, columns)
                if words or needed
                else whole[:3, :columns]
            )
        except ValueError:
            raise ImageError(
                f"its calibration {origin} needs a line `{names[0]}:` with {3 * columns} numbers"
            ) from None
        return whole

    projection = matrix(("P2", "P"), 4) @ matrix(("R0_rect", "R_rect"), 3, needed=False)
    projection = (
        projection @ matrix(("Tr_velo_to_cam", "Tr_velo_cam", "Tr"), 4, needed="p" not in rows)
    )[:3]
    if not np.isfinite(projection).all() or np.linalg.matrix_rank(projection[:, :3]) < 3:
        raise ImageError(f"its calibration {origin} is not that of a camera")
    return projection


def encode_cloud(columns: dict[str, np.ndarray], comments: Sequence[str]) -> bytes:
    table = np.rec.fromarrays(
        list(columns.values()), [(name, column.dtype) for name, column in columns.items()]
    )
    lines = [*(f"comment {comment}" for comment in comments), f"element vertex {len(table)}"]
    lines += [f"property {_TYPES[column.dtype.name]} {name}" for name, column in columns.items()]
    return _stamped(
        "\n".join(["", *lines, "end_header\n"]).encode("ascii", "backslashreplace")
        + table.tobytes()
    )


def is_our_cloud(data: bytes) -> bool:
    return data == _stamped(data[len(_STAMP) + 8 :])


def _stamped(body: bytes) -> bytes:
    return _STAMP + b"%08x" % zlib.crc32(body) + body
