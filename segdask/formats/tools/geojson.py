"""GeoJSON: each image's outlines, in its pixels, with y running down. It is only written."""

import json

from segdask.formats.tools.format import Files, Format
from segdask.formats.tools.objects.items import Item, Thing
from segdask.formats.tools.objects.outlines import outlines
from segdask.formats.tools.objects.shapes import box_corners


class GeoJson(Format):
    holds = frozenset(["scores", "ignored"])

    def write(self, item: Item) -> Files:
        if not item.is_labelled:
            return
        features = [_feature(thing, item) for thing in item.things]
        collection = {"type": "FeatureCollection", "features": features}
        yield f"{item.name}.geojson", json.dumps(collection).encode()


def _feature(thing: Thing, item: Item) -> dict[str, object]:
    properties = {
        "image": item.path,
        "label": thing.label,
        "score": thing.score,
        "model_labelled": item.model_labelled,
        "ignored": not thing.is_ordinary,
    }
    return {"type": "Feature", "geometry": _geometry(thing), "properties": properties}


def _geometry(thing: Thing) -> dict[str, object]:
    """A polygon is a list of closed rings: its outside, then its holes."""
    if not thing.mask:
        corners = box_corners(thing.box).tolist()
        return {"type": "Polygon", "coordinates": [[*corners, corners[0]]]}
    polygons = [[ring.tolist() for ring in piece] for piece in outlines(thing.mask())]
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}
