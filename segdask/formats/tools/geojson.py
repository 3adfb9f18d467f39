"""GeoJSON: each image's outlines, in its pixels, with y running down. It is only written."""

import json

import numpy as np

from segdask.formats.tools.format import Files, Format
from segdask.formats.tools.objects.items import Item, Thing
from segdask.formats.tools.objects.outlines import outlines


class GeoJson(Format):
    holds = frozenset(["scores", "ignored"])

    def write(self, item: Item) -> Files:
        features = [
            {
                "type": "Feature",
                "geometry": _geometry(one),
                "properties": {
                    "image": item.path,
                    "label": one.label,
                    "score": one.score,
                    "model_labelled": item.model_labelled,
                    "ignored": not one.is_ordinary,
                },
            }
            for one in item.things
        ]
        if item.is_labelled:
            yield (
                f"{item.name}.geojson",
                json.dumps({"type": "FeatureCollection", "features": features}).encode(),
            )


def _geometry(one: Thing) -> dict[str, object]:
    pieces = (
        outlines(one.mask())
        if one.mask
        else [[np.array(one.box)[[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]]]
    )
    polygons = [[ring.tolist() for ring in rings] for rings in pieces]
    return (
        {"type": "Polygon", "coordinates": polygons[0]}
        if len(polygons) == 1
        else {"type": "MultiPolygon", "coordinates": polygons}
    )
