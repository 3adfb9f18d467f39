import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


def write(folder, classes=None, **masks):
    """Write a dataset whose images and masks are each one row of pixels."""
    for kind in ("images", "masks"):
        Path(folder, kind).mkdir(parents=True)
        for name, values in masks.items():
            Image.fromarray(np.uint8([values])).save(f"{folder}/{kind}/{name}.png")
    if classes:
        Path(folder, "classes.txt").write_text(classes.replace(" ", "\n"))


def scores(cli, status=0):
    return json.loads(cli("evaluate", "out", "truth", "--json", status=status).out)


def test_classes_are_matched_by_name_and_void_is_not_scored(cli):
    write("truth", "cow sky tree", a=[0, 0, 1, 1, 255])
    write("out", "Sky boat cow", a=[2, 1, 0, 0, 1])
    found = scores(cli)
    assert found["global_accuracy"] == found["class_accuracy"] == found["mean_iou"] == 75
    assert found["classes"]["tree"]["iou"] is None
    assert found["classes"]["boat"]["iou"] is None


def test_a_missing_prediction_counts_as_wrong_and_is_said(cli):
    write("truth", "cow sky tree", a=[0, 1], b=[0, 1])
    write("out", a=[0, 1])
    found = scores(cli, status=3)
    assert found["global_accuracy"] == 50
    assert found["missing"] == 1


def test_white_on_black_truth_is_the_object(cli):
    write("truth", "ground horse", a=[0, 255, 255, 255])
    write("out", "ground horse", a=[0, 1, 1, 0])
    assert scores(cli)["global_accuracy"] == 75


@pytest.mark.parametrize(
    ("classes", "masks", "cause"),
    [
        ("cow sky", {"b": [0, 1]}, "none of its masks"),
        ("x y", {"a": [0, 1]}, "no class in common"),
        ("cow", {"a": [0]}, "1×1"),
    ],
)
def test_results_that_are_not_of_this_truth_are_refused(cli, classes, masks, cause):
    write("truth", "cow sky tree", a=[0, 1])
    write("out", classes, **masks)
    assert cause in cli("evaluate", "out", "truth", status=1).err
