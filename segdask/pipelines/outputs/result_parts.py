"""The names of a result's parts that are written to no file of their own."""

# The mean confidence of each class in a mask, as JSON. An export's scores come from it.
CLASS_CONFIDENCES = "class_confidences"
# The confidence at the working size, from which the map is made if someone asks for it.
RAW_CONFIDENCE = "raw_confidence"
