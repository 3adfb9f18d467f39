import csv
from pathlib import Path

import numpy as np
import pytest

from tests.tools import contents, read


def test_confidence_is_written_on_request_with_the_least_sure_first(cli, model_path, scenes):
    cli("predict", model_path, scenes / "test", "-o", "out", "--confidence")
    with open("out/confidence.csv") as file:
        rows = {row["image"]: float(row["confidence"]) for row in csv.DictReader(file)}
    assert (len(rows), list(rows.values())) == (6, sorted(rows.values()))
    sure = np.array([read(f"out/confidence/{name}.png") / 255 for name in rows])
    right = np.array(
        [read(f"out/masks/{name}.png") == read(scenes / f"test/masks/{name}.png") for name in rows]
    )
    assert sure.mean((1, 2)) == pytest.approx(list(rows.values()), abs=0.003)
    assert sure.mean() == pytest.approx(right.mean(), abs=0.03)
    assert sure[~right].mean() < sure[right].mean()

    before = contents("out")
    cli("predict", model_path, scenes / "test", "-o", "out")
    assert contents("out") == before


def test_detections_steer_their_image_and_only_a_changed_one_is_recomputed(cli, model_path, scenes):
    def predict(rows):
        Path("found.csv").write_text("Image;Label;x0;y0;x1;y1;Score\n" + rows)
        options = "--detections", "found.csv", "--set", "detection_strength=20"
        return cli("predict", model_path, scenes / "test", "-o", "out", *options).out

    predict("100.png;Sheep;0;0;240;160;0,975\n")
    assert (read("out/masks/100.png") == 5).mean() > 0.9
    assert not any((read(f"out/masks/{name}.png") == 5).any() for name in range(101, 106))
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
    assert (
        cause
        in cli(
            "predict",
            model_path,
            scenes / "test",
            "-o",
            "out",
            "--detections",
            "found.csv",
            status=1,
        ).err
    )
