import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.shared import ROOT
from tests.tools import read

DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", Path(page).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def users_files(patchwork):
    for source, target in (
        ("train", "scenes/train"),
        ("test", "scenes/val"),
        ("test", "scenes/test"),
        ("tagged", "tagged"),
        ("test/images", "photos"),
    ):
        shutil.copytree(patchwork / source, target)


@pytest.mark.parametrize("page", sorted(path.name for path in DOCS.glob("tutorials/*.md")))
def test_a_tutorial_can_be_followed(cli, page):
    lines = [
        line for block in blocks(DOCS / "tutorials" / page, "sh") for line in block.splitlines()
    ]
    assert len(lines) > 3
    for line in lines:
        if line.startswith("segdask "):
            cli(*shlex.split(line)[1:])
        else:
            subprocess.run(line, shell=True, check=True)


def test_the_python_examples_run():
    images, masks = (sorted(Path("scenes/test", kind).iterdir()) for kind in ("images", "masks"))
    labels = read(masks[0])
    names = {
        "__name__": "example",
        "image": images[0],
        "images": images,
        "masks": masks,
        "points": np.eye(4),
        "k": 2,
        "truths": [labels],
    }
    for block in (*blocks(DOCS / "python.md", "python"), *blocks(DOCS / "outputs.md", "python")):
        exec(block, names)
    assert names["image"].size == labels.shape[::-1]


def test_every_setting_has_a_description():
    rows = re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", (DOCS / "reference.md").read_text(), re.M)
    assert len(rows) > 250
    assert [key for key, description in rows if not description.strip()] == []


def test_every_file_that_the_architecture_names_exists():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (DOCS / "architecture.md").read_text())
    assert len(paths) > 50
    roots = (ROOT / "segdask", ROOT)
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_the_reference_is_current_and_links_lead_somewhere():
    printed = subprocess.run(
        [sys.executable, ROOT / "scripts/reference"], capture_output=True, text=True, check=True
    )
    assert printed.stdout.splitlines() == (DOCS / "reference.md").read_text().splitlines()
    for page in (ROOT / "README.md", *DOCS.glob("**/*.md")):
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert os.path.exists(page.parent / target), (page, target)
