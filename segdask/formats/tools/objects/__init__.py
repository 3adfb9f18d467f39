"""What all tools' formats share: shapes, the masks that they draw, and the objects in masks.

Reading: `annotated` joins annotations to images, with `image_lookup`, and `annotated_records`
draws their `shapes` as masks. Writing: `items` finds the objects, and `outlines` traces them.
"""
