from pathlib import Path

import numpy as np
import pytest

from segdask.pipelines.scenes import CLASSES
from tests.tools import contents, read, table

SHEEP = CLASSES.index("sheep")


def test_confidence_is_written_on_request_with_the_least_confident_first(cli, model_path, scenes):
    cli("predict", model_path, scenes / "test", "-o", "out", "--confidence")
    rows = table("out/confidence.csv")
    names = [row["image"] for row in rows]
    means = [float(row["confidence"]) for row in rows]
    assert len(names) == 6
    assert means == sorted(means)

    confidence = np.array([read(f"out/confidence/{name}.png") / 255 for name in names])
    masks = np.array([read(f"out/masks/{name}.png") for name in names])
    truth = np.array([read(scenes / f"test/masks/{name}.png") for name in names])
    is_right = masks == truth
    assert confidence.mean((1, 2)) == pytest.approx(means, abs=0.003)
    assert confidence.mean() == pytest.approx(is_right.mean(), abs=0.03)
    assert confidence[~is_right].mean() < confidence[is_right].mean()

    before = contents("out")
    cli("predict", model_path, scenes / "test", "-o", "out")
    assert contents("out") == before


def test_detections_steer_their_image_and_only_a_changed_one_is_recomputed(cli, model_path, scenes):
    def predict(rows):
        Path("found.csv").write_text("Image;Label;x0;y0;x1;y1;Score\n" + rows)
        options = ("--detections", "found.csv", "--set", "detection_strength=20")
        return cli("predict", model_path, scenes / "test", "-o", "out", *options).out

    predict("100.png;Sheep;0;0;240;160;0,975\n")
    assert (read("out/masks/100.png") == SHEEP).mean() > 0.9
    assert not any((read(f"out/masks/{name}.png") == SHEEP).any() for name in range(101, 106))
    assert "(5 from earlier runs)" in predict("100;sheep;0;0;9;9;0.5\n")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("100,sheep,0,0,9,9,87", "line 2: the score is 87"),
        ("100,yak,0,0,9,9,1", "'yak'"),
        ("7,sheep,0,0,9,9,1", "none of its rows"),
    ],
)
def test_detections_that_would_be_misread_are_refused(cli, model_path, scenes, row, cause):
    Path("found.csv").write_text(f"image,label,x0,y0,x1,y1,score\n{row}\n")
    options = ("-o", "out", "--detections", "found.csv")
    assert cause in cli("predict", model_path, scenes / "test", *options, status=1).err
