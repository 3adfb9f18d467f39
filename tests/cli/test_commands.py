import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import segdask
from tests.tools import contents, read


@pytest.mark.usefixtures("no_hub")
def test_the_demo_does_the_whole_job_and_downloads_nothing(cli):
    ran = cli("demo", "-o", "demo")
    mean_iou = re.findall(r"mean IoU ([\d.]+)", ran.out)[0]
    assert float(mean_iou) > 80
    assert re.search(r"predict: 12/12 images, [\d.,]+ a second", ran.err)
    assert "\x1b" not in ran.err  # a log gets no terminal codes
    page = Path("demo/report.html").read_text()
    for heading in (
        "Legend",
        "Scores for each class",
        "Confusion matrix",
        "Images",
        "Failed images",
        "Time in each",
    ):
        assert f"<h2>{heading}" in page
    urls = re.findall(r'(?:src|href)="([^"]*)', page)
    assert all(url.startswith("data:") for url in urls)
    assert page.count("<img") == 12 * 2  # each image, predicted and true


@pytest.mark.usefixtures("no_hub")
def test_the_demo_with_another_config_and_a_plan_with_none_need_the_hub(cli, scenes):
    assert "Hugging Face hub" in cli("demo", "--config", "default", status=1).err
    Path("job.toml").write_text(f"[run]\ntrain = '{scenes}/train'\nmodel = 'm.model'")
    assert "--config classic" in cli("run", "job.toml", status=1).err


@pytest.mark.usefixtures("no_hub")
def test_run_follows_a_config_with_paths_relative_to_it(cli, scenes):
    Path("job").mkdir()
    plan = f"train = ['{scenes}/train']\nmodel = 'm.model'\ntruth = '{scenes}/test'\noutput = 'out'"
    Path("job/job.toml").write_text(f"[smoothing]\nstrength = 1\n[run]\n{plan}")
    assert "mean IoU" in cli("run", "job/job.toml", "--config", "classic").out
    settings = json.loads(cli("info", "job/m.model", "--json").out)["settings"]
    assert settings["smoothing"]["strength"] == 1  # from the file
    assert settings["classifier"]["name"] == "logistic"  # from `classic`
    assert Path("job/out/report.html").exists()


def test_segment_writes_sixteen_bit_regions_with_the_settings_given(cli, scenes):
    image = scenes / "test/images/100.png"
    settings = ["--set", "scale=1", "--set", "min_size=2"]
    cli("segment", image, "-o", "out", "--segmenter", "felzenszwalb", *settings)
    regions = read("out/regions/100.png")
    assert regions.max() > 255
    assert (regions == segdask.segment(image, "felzenszwalb", scale=1, min_size=2)).all()


def test_segment_leaves_the_keys_of_a_config_to_the_config(cli, scenes):
    image = scenes / "test/images/100.png"
    cli("segment", image, "-o", "out", "--set", "description.max_pixels=32000")
    assert (read("out/regions/100.png") == segdask.segment(image)).all()


def test_predict_takes_other_smoothing_but_no_other_feature_extractor(cli, model_path, scenes):
    cli("predict", model_path, scenes / "test", "-o", "plain")
    cli("predict", model_path, scenes / "test", "-o", "smooth", "--set", "smoothing.strength=5000")
    assert contents("plain") != contents("smooth")
    refused = cli("predict", model_path, scenes / "test", "-o", "x", "--config", "fast", status=2)
    assert "Train again" in refused.err


def test_info_counts_and_clean_frees_only_the_work_store(cli, scenes):
    cli("ingest", scenes / "test", "-o", "test.zarr")
    assert "images: 6\nwith masks: 6" in cli("info", "test.zarr").out
    before = contents(".")
    cli("segment", "test.zarr", "-o", "out", "--work", ".")
    assert "segment" in cli("info", ".").out
    cli("clean", "--work", ".")
    output = {f"out/{name}": data for name, data in contents("out").items()}
    assert contents(".") == before | output


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("predict nothing.model . -o out", 1, "nothing.model: there is no model"),
        ("train nowhere -o m", 1, "nowhere: there is no such"),
        ("segment . -o out", 1, "there are no images"),
        ("report .", 1, "no folder masks/"),
        ("segment . -o out --set n_regions=-1", 2, "n_regions must be"),
        ("segment . -o out --config fsat", 2, "Did you mean fast?"),
        ("segment . -o out --set oops", 2, "KEY=VALUE"),
        ("train . -o m --method paris", 2, "Did you mean pairs?"),
        ("train .", 2, "Missing option"),
    ],
)
def test_a_mistake_gets_one_message_and_its_status(cli, arguments, status, message):
    assert message in cli(*arguments.split(), status=status).err


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "segdask", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "predict" in ran.stdout
    assert "click" in imported
    assert not imported & {"numpy", "numba", "dask", "distributed", "zarr", "rich", "msgspec"}
