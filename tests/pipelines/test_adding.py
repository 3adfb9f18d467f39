"""A second run into an output adds to it, and replaces only what it is asked to."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segdask
from segdask.formats.locks import locked
from segdask.pipelines.outputs import writing
from segdask.pipelines.outputs.results import list_output
from tests.tools import COMMAND, contents, listed, read, table, write_swatches

either_output = pytest.mark.parametrize("out", ["out", "out.zarr"])


@pytest.fixture(autouse=True)
def days(scenes):
    for day, names in (("monday", ["100", "101"]), ("tuesday", ["102", "103"])):
        Path(day).mkdir()
        for name in names:
            shutil.copy(scenes / f"test/images/{name}.png", day)


def names_in(out):
    return sorted(entry.name for entry in list_output(str(Path(out).absolute()), "masks"))


def correct(path):
    """Save a mask as an editor would, with one corner painted."""
    mask = read(path).copy()
    mask[:9, :9] = 5
    Image.fromarray(mask).save(path)
    return Path(path).read_bytes()


def predicted_names(model_path, image):
    """Return the name of the class that a model gives to each pixel."""
    model = segdask.load(model_path)
    return np.array(model.classes)[model.predict(image).labels]


@either_output
def test_the_same_model_adds_masks_and_rows(cli, model_path, out):
    cli("predict", model_path, "monday", "-o", out, "--confidence")
    cli("predict", model_path, "tuesday", "-o", out, "--confidence")
    assert names_in(out) == ["100", "101", "102", "103"]
    assert sorted(row["image"] for row in table(f"{out}/confidence.csv")) == names_in(out)
    assert sorted(listed(out, parts=("image", "mask"))[1]) == names_in(out)


def test_a_rerun_keeps_masks_that_were_copied_or_moved_or_whose_images_have_gone(cli, model_path):
    cli("predict", model_path, "monday", "-o", "out")
    Path("out/masks/best").mkdir()
    shutil.copy("out/masks/100.png", "out/masks/copy.png")
    shutil.move("out/masks/101.png", "out/masks/best")
    Path("monday/100.png").unlink()
    before = contents("out/masks")
    cli("predict", model_path, "monday", "-o", "out")
    assert contents("out/masks") == before | {"101.png": before["best/101.png"]}


@either_output
@pytest.mark.parametrize("overwriting", [False, True])
def test_a_run_that_fails_altogether_leaves_the_earlier_results(
    cli, model_path, other_model_path, out, overwriting
):
    cli("predict", model_path, "monday", "-o", out)
    before = contents(out)
    for image in Path("monday").iterdir():
        image.write_text("")
    arguments = [other_model_path, "--overwrite"] if overwriting else [model_path]
    assert "None of the 2 images" in cli("predict", *arguments, "monday", "-o", out, status=1).err
    assert before.items() <= contents(out).items()
    assert names_in(out) == ["100", "101"]


def test_earlier_failures_stay_listed_while_their_files_are_there(cli, model_path):
    Path("monday/broken.jpg").write_text("")
    cli("predict", model_path, "monday", "-o", "out", status=3)
    cli("predict", model_path, "tuesday", "-o", "out")
    assert [row["image"] for row in table("out/failed.csv")] == ["broken"]
    Path("monday/broken.jpg").unlink()
    cli("predict", model_path, "monday", "-o", "out")
    assert not Path("out/failed.csv").exists()


@either_output
def test_another_model_is_refused_until_it_is_told_to_overwrite(
    cli, model_path, other_model_path, out
):
    cli("predict", model_path, "monday", "-o", out)
    before = contents(out)
    assert "--overwrite" in cli("predict", other_model_path, "tuesday", "-o", out, status=1).err
    assert contents(out) == before
    cli("predict", other_model_path, "tuesday", "-o", out, "--overwrite")
    assert names_in(out) == ["102", "103"]
    assert listed(out)[0] == segdask.load(other_model_path).classes
    cli("predict", other_model_path, "monday", "-o", out)


@either_output
def test_another_image_under_a_used_name_is_refused_until_it_is_told_to_overwrite(
    cli, model_path, out
):
    cli("predict", model_path, "monday", "-o", out)
    shutil.move("tuesday/102.png", "tuesday/100.png")
    before = contents(out)
    refused = cli("predict", model_path, "tuesday", "-o", out, status=1)
    assert "another image of the name 100" in refused.err
    assert contents(out) == before
    cli("predict", model_path, "tuesday", "-o", out, "--overwrite")
    _, found = listed(out, parts=("image", "mask"))
    assert (found["100"].mask == predicted_names(model_path, "tuesday/100.png")).all()
    assert sorted(found) == ["100", "101", "103"]


@either_output
def test_an_old_result_goes_only_once_its_new_one_exists(cli, model_path, other_model_path, out):
    cli("predict", model_path, "monday", "-o", out)
    before = listed(out)[1]["101"].mask
    Path("monday/101.png").write_text("")
    cli("predict", other_model_path, "monday", "-o", out, "--overwrite", status=3)
    after = listed(out, parts=["mask"])[1]
    assert (after["101"].mask == before).all()
    assert set(np.unique(after["100"].mask)) <= set(segdask.load(other_model_path).classes)


def test_a_stopped_overwrite_is_plainly_unfinished_and_resumes(
    model_path, other_model_path, monkeypatch
):
    segdask.predict(model_path, "monday").write("out")
    with monkeypatch.context() as patch:
        patch.setattr(writing.Writer, "to_folder", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            segdask.predict(other_model_path, "tuesday").write("out", overwrite=True)
    assert sorted(contents("out/masks")) == ["100.png", "101.png"]
    with pytest.raises(segdask.SegdaskError, match="unfinished"):
        segdask.export("out", "copy")
    segdask.predict(other_model_path, "tuesday").write("out", overwrite=True)
    assert names_in("out") == ["102", "103"]


def test_a_corrected_mask_is_kept_and_counted_and_its_classes_never_change(
    cli, model_path, other_model_path
):
    cli("predict", model_path, "monday", "-o", "out")
    corrected = correct("out/masks/100.png")
    meaning = listed("out")[1]["100"].mask
    shutil.copy("tuesday/102.png", "monday")
    assert "1 corrected mask kept" in cli("predict", model_path, "monday", "-o", "out").out
    overwritten = cli("predict", other_model_path, "monday", "-o", "out", "--overwrite")
    assert "1 corrected mask kept" in overwritten.out
    cli("predict", other_model_path, "tuesday/103.png", "-o", "out")
    found = listed("out")[1]
    assert Path("out/masks/100.png").read_bytes() == corrected
    assert (found["100"].mask == meaning).all()
    for image in ("monday/102.png", "tuesday/103.png"):
        assert (found[Path(image).stem].mask == predicted_names(other_model_path, image)).all()


def test_a_corrected_mask_is_never_given_to_another_image(cli, model_path):
    cli("predict", model_path, "monday", "-o", "out")
    corrected = correct("out/masks/100.png")
    shutil.copy("tuesday/102.png", "monday/100.png")
    refused = cli("predict", model_path, "monday", "-o", "out", "--overwrite", status=1)
    assert "corrected" in refused.err
    assert Path("out/masks/100.png").read_bytes() == corrected


def test_a_corrected_mask_inside_the_source_is_not_taken_for_an_image(cli, model_path):
    cli("predict", model_path, "monday", "-o", "monday/out")
    correct("monday/out/masks/100.png")
    assert "2 images done" in cli("predict", model_path, "monday", "-o", "monday/out").out


def test_another_segmenter_and_another_function_are_refused_too():
    images = segdask.open(write_swatches("swatches", [1, 2]))
    for first, second, out in (
        (images.segment("felzenszwalb"), images.segment("felzenszwalb", scale=1), "regions"),
        (images.map(np.min), images.map(np.max), "values.zarr"),
    ):
        first.write(out)
        with pytest.raises(segdask.SegdaskError, match="overwrite"):
            second.write(out)
        assert second.write(out, overwrite=True).n_done == 2


@pytest.mark.parametrize("job", ["predict MODEL monday -o out", "ingest monday -o out"])
def test_a_second_run_at_the_same_time_is_refused(model_path, job):
    command = [*COMMAND, *job.replace("MODEL", str(model_path)).split()]
    with locked(str(Path("out").absolute())):
        refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 1
    assert "being written by another run" in refused.stderr
    assert not Path("out").exists()


def test_a_project_that_has_moved_still_trains_and_exports(cli, model_path):
    Path("project").mkdir()
    shutil.move("monday", "project")
    cli("predict", model_path, "project/monday", "-o", "project/out")
    shutil.move("project", "elsewhere")
    cli("export", "elsewhere/out", "-o", "copy")
    assert sorted(contents("copy/images")) == ["100.png", "101.png"]
    assert "2 images done" in cli("train", "elsewhere/out", "-o", "m.model", "--config", "fast").out
    shutil.move("elsewhere/monday", "apart")
    assert "which is gone" in cli("export", "elsewhere/out", "-o", "again", status=1).err
    cli("predict", model_path, "apart", "-o", "elsewhere/out")
    cli("export", "elsewhere/out", "-o", "again")


@pytest.mark.parametrize("folder", ["monday", "monday/images"])
def test_results_in_their_sources_own_folder_are_exported_and_checked(cli, model_path, folder):
    Path(folder).mkdir(exist_ok=True)
    for image in Path("monday").glob("*.png"):
        image.rename(Path(folder, image.name))
    cli("predict", model_path, "monday", "-o", "monday")
    shutil.copy("tuesday/102.png", f"{folder}/100.png")
    cli("export", "monday", "-o", "copy", status=3)
    assert list(contents("copy/masks")) == ["101.png"]


def test_a_correction_that_was_saved_in_another_format_is_the_result(
    cli, model_path, other_model_path
):
    cli("predict", model_path, "monday", "-o", "out")
    Image.fromarray(np.full((160, 240), 5, np.uint8)).save("out/masks/100.tif")
    cli("predict", other_model_path, "monday", "-o", "out", "--overwrite")
    assert set(listed("out")[1]["100"].mask.ravel()) == {"sheep"}


def test_masks_of_unknown_classes_are_not_given_ours(cli, model_path, scenes):
    shutil.copytree(scenes / "train/masks", "out/masks")
    assert "no classes.txt" in cli("predict", model_path, "monday", "-o", "out", status=1).err


def test_a_twin_does_not_detach_a_result_from_its_image(cli, model_path):
    cli("predict", model_path, "monday", "-o", "out")
    Image.open("tuesday/102.png").save("monday/100.jpg")
    assert "two images now share" in cli("predict", model_path, "monday", "-o", "out", status=1).err
