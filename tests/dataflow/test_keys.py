"""A stage's key covers its own code and libraries, and nothing else."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from segdask.dataflow.keys import versions
from tests.shared import ROOT

STAGES = sorted(path.stem for path in ROOT.glob("segdask/pipelines/stages/*_stage.py"))

# These move bytes, or hold settings, and compute nothing that is stored.
INERT = {
    *("aiohttp", "click", "cloudpickle", "dask", "distributed", "filelock", "fsspec", "msgspec"),
    *("huggingface_hub", "numcodecs", "pandas", "platformdirs", "psutil", "safetensors"),
    *("threadpoolctl", "tifffile", "zarr"),
}


def stages_changed_by(file):
    """Return the stages whose version changes when a line is added to a file of the package."""
    if not Path("segdask").exists():
        shutil.copytree(ROOT / "segdask", "segdask", ignore=shutil.ignore_patterns("__pycache__"))
    before = stage_versions()
    with open(f"segdask/{file}", "ab") as source:
        source.write(b"\nLIMIT = 1\n")
    after = stage_versions()
    return {stage.removesuffix("_stage") for stage in STAGES if before[stage] != after[stage]}


def stage_versions():
    script = (
        "from segdask.dataflow.keys.versions import module_version\n"
        f"for stage in {STAGES}: print(module_version('segdask.pipelines.stages.' + stage))"
    )
    environment = os.environ | {"PYTHONPATH": os.getcwd()}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    return dict(zip(STAGES, printed.split(), strict=True))


@pytest.mark.parametrize(
    "file",
    [
        "cli/commands.py",
        "report/page.py",
        "dataflow/session.py",
        "pipelines/collection.py",
        "pipelines/evaluation/evaluate.py",
        "formats/tools/labelme.py",
    ],
)
def test_code_that_no_stage_runs_changes_no_key(file):
    assert stages_changed_by(file) == set()


def test_a_change_reaches_the_stages_that_run_the_code_and_no_others():
    everything = {stage.removesuffix("_stage") for stage in STAGES}
    assert stages_changed_by("formats/images.py") == everything
    assert stages_changed_by("segmentation/felzenszwalb.py") == everything - {"map"}
    classifying = stages_changed_by("recognition/classifiers/logistic.py")
    assert "predict" in classifying
    assert not classifying & {"map", "segment", "sample"}
    weights = next((ROOT / "segdask").rglob("*.npz")).relative_to(ROOT / "segdask")
    assert "segment" in stages_changed_by(weights)


def test_a_new_version_of_a_library_changes_the_keys_of_the_stages_that_use_it(monkeypatch):
    def version_of(stage):
        return versions.module_version.__wrapped__(f"segdask.pipelines.stages.{stage}_stage")

    before = {stage: version_of(stage) for stage in ("predict", "segment")}
    installed = versions._library_version
    monkeypatch.setattr(
        versions, "_library_version", lambda name: ["99"] if name == "maxflow" else installed(name)
    )
    assert version_of("predict") != before["predict"]
    assert version_of("segment") == before["segment"]


@pytest.mark.parametrize("stage", STAGES)
def test_the_quick_search_finds_every_import_that_the_parser_does(stage):
    found = versions.modules_behind(f"segdask.pipelines.stages.{stage}")
    for module in found:
        for name in imports_of(versions._path_of(module)):
            package = name.partition(".")[0]
            if package == "segdask":
                assert name in found or name == "segdask" or name.startswith("segdask.dataflow")
            elif package not in sys.stdlib_module_names and package not in INERT:
                assert package in versions._read(module).libraries, module


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
