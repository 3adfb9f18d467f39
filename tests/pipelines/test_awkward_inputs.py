"""Each row of ../shared/inputs/README.md that has files."""

import subprocess
import sys

import pytest

import segdask
from tests.shared import SHARED, needs_shared
from tests.tools import COMMAND, read, table

pytestmark = needs_shared


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    subprocess.run([sys.executable, SHARED / "inputs/make_inputs.py", folder], check=True)
    with segdask.Session(work=folder / "work"):
        segdask.train(folder / "clean").save(folder / "clean.model")
    return folder


@pytest.fixture(scope="module", params=["masks", "regions"])
def results(request, inputs):
    """The folder of results, after a run that must end with status 3 and no traceback."""
    command = ["predict", "clean.model"] if request.param == "masks" else ["segment"]
    arguments = [*COMMAND, *command, "images", "-o", request.param]
    done = subprocess.run(arguments, cwd=inputs, capture_output=True, text=True)
    assert done.returncode == 3
    assert "Traceback" not in done.stderr
    assert "3 failed" in done.stdout
    return inputs / request.param / request.param


# Each file, and another that holds the same picture.
SAME_PICTURES = {
    "turned": "plain",
    "lossless": "plain",
    "scan": "plain",
    "really_png": "plain",
    "SHOUTING": "plain",
    "café 猫": "plain",
    "opaque_alpha": "plain",
    "=1+1": "plain",
    "<b>bold": "plain",
    "grey16": "grey8",
    "cutout": "cutout_on_white",
}


@pytest.mark.parametrize(("name", "like"), SAME_PICTURES.items())
def test_the_same_picture_gives_the_same_result(results, name, like):
    assert (results / f"{name}.png").read_bytes() == (results / f"{like}.png").read_bytes()


@pytest.mark.parametrize("name", ["print_cmyk", "palette"])
def test_a_lossy_copy_gives_nearly_the_same_result(results, name):
    copy = read(results / f"{name}.png")
    plain = read(results / "plain.png")
    assert plain.max() > 0
    if results.name == "masks":
        assert (copy == plain).mean() > 0.98
    else:
        assert segdask.evaluation.probabilistic_rand(copy, [plain]) > 0.85


@pytest.mark.parametrize(
    ("name", "shape"), [("dot", (1, 1)), ("strip", (1, 300)), ("flat", (64, 64))]
)
def test_a_degenerate_image_gets_a_result_of_its_size(results, name, shape):
    assert read(results / f"{name}.png").shape == shape


def test_images_that_would_share_a_name_get_a_result_each(results):
    names = ("a/img", "b/img", "twin.png", "twin.bmp")
    distinct = {(results / f"{name}.png").read_bytes() for name in names}
    assert len(distinct) == len(names)


def test_broken_files_are_listed_with_their_cause_and_other_files_ignored(results):
    causes = {row["image"]: row["cause"] for row in table(results.parent / "failed.csv")}
    assert causes.keys() == {"cut_short", "empty", "not_found"}
    assert "cut short" in causes["cut_short"]
    assert "empty" in causes["empty"]
    assert "web page" in causes["not_found"]
    assert len(list(results.rglob("*.png"))) == 23


def test_names_stay_text_in_the_report(results):
    segdask.write_report(results.parent)
    page = (results.parent / "report.html").read_text()
    assert "&lt;b&gt;bold" in page
    assert "<b>bold" not in page


@pytest.mark.parametrize("name", ["palette_masks", "white_on_black", "typed_by_hand"])
def test_the_same_labels_give_the_same_model(inputs, name):
    assert segdask.train(inputs / name).packed == (inputs / "clean.model").read_bytes()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("colour_masks", ["colour table", "labelmap.txt"]),
        ("unknown_value", ["value 7"]),
        ("wrong_size", ["64×48", "128×96"]),
    ],
)
def test_wrong_labels_are_an_error_that_names_a_mask(cli, inputs, tmp_path, name, words):
    message = cli("train", inputs / name, "-o", "m.model", status=1).err.splitlines()[-1]
    assert all(word in message for word in [f"{name}/masks/10.png", *words])
    assert not (tmp_path / "m.model").exists()
