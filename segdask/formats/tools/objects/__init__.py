"""What all tools' formats share: shapes, the masks that they draw, and the objects in masks."""
