"""Against a real S3 server on loopback. Each command is a process, and reads its credentials."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import s3fs

from tests.tools import (
    COMMAND,
    answers,
    contents,
    free_port,
    go_on,
    running,
    wait_until,
    write_swatches,
)

pytestmark = pytest.mark.skipif(
    not shutil.which("minio"), reason="needs minio on the PATH; scripts/test installs it"
)
USER = "segdask"
PASSWORD = "only-for-this-test"


class Server(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.port = free_port()
        (folder / "data/bucket").mkdir(parents=True)
        self.files = s3fs.S3FileSystem(
            endpoint_url=f"http://127.0.0.1:{self.port}",
            key=USER,
            secret=PASSWORD,
            use_listings_cache=False,
        )

    def start(self):
        settings = {
            "MINIO_ROOT_USER": USER,
            "MINIO_ROOT_PASSWORD": PASSWORD,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "HOME": str(self.folder),
        }
        address = f"127.0.0.1:{self.port}"
        command = ("minio", "server", self.folder / "data", "--address", address, "--quiet")
        self.enter_context(running(*command, env=os.environ | settings))
        wait_until(lambda: answers(self.port) and self.files.exists("bucket"))

    def contents(self, path):
        self.files.get(path, "fetched", recursive=True)
        return contents("fetched")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        settings = {
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        with Server(tmp_path_factory.mktemp("s3")) as server:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
            server.start()
            yield server


def segdask(*arguments, status=0):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def test_sources_stores_work_models_and_outputs_all_take_urls(s3, scenes, default_model_path):
    s3.files.put(str(scenes / "train"), "bucket/train", recursive=True)
    work = "--work", "s3://bucket/work"
    segdask("train", "s3://bucket/train", "-o", "s3://bucket/m.model", *work)
    assert s3.files.cat("bucket/m.model") == default_model_path.read_bytes()
    segdask("ingest", "s3://bucket/train", "-o", "s3://bucket/train.zarr")
    job = ("predict", "s3://bucket/m.model", "s3://bucket/train.zarr", "-o", "s3://bucket/out")
    segdask(*job, *work, "--workers", 2)
    segdask("predict", default_model_path, scenes / "train", "-o", "out")
    assert s3.contents("bucket/out") == contents("out")
    assert "mean IoU" in segdask("evaluate", "s3://bucket/out", "s3://bucket/train.zarr")
    segdask("report", "s3://bucket/out")
    assert b"Confusion matrix" in s3.files.cat("bucket/out/report.html")
    segdask("clean", *work)
    assert not s3.files.find("bucket/work")

    s3.files.rm(s3.files.glob("bucket/train.zarr/shards/*/c/0"))
    assert "is damaged" in segdask("segment", "s3://bucket/train.zarr", "-o", "regions", status=1)


def test_a_listing_of_more_than_one_page_is_whole(s3):
    s3.files.put(write_swatches("swatches", range(1100)), "bucket/swatches", recursive=True)
    said = segdask("ingest", "s3://bucket/swatches", "-o", "swatches.zarr")
    assert "1,100 images done, 0 failed" in said


# The command, which stands still after its first mask until `go_on`.
HELD_COMMAND = """
import os, time
from segdask.cli import main
from segdask.formats import files
write = files.write
def write_and_wait(url, *arguments, **options):
    write(url, *arguments, **options)
    while "-out/masks/" in url and not os.path.exists("go on"):
        time.sleep(0.01)
files.write = write_and_wait
main()
"""


def test_a_server_that_is_away_for_a_while_is_waited_for(s3, model_path, many, undisturbed):
    s3.files.put(str(many), "bucket/many", recursive=True)
    job = ("predict", model_path, "s3://bucket/many", "-o", "s3://bucket/many-out")
    options = ("--work", "s3://bucket/work", "--workers", 1)

    def has_waited():
        return "Waiting for s3://" in Path("log").read_text()

    command = (sys.executable, "-c", HELD_COMMAND, *job, *options)
    with open("log", "w") as log, running(*command, stderr=log) as run:
        wait_until(lambda: s3.files.exists("bucket/many-out/masks"))
        s3.close()
        go_on()
        wait_until(lambda: has_waited() or run.poll() is not None, 300)
        time.sleep(1)
        s3.start()
        assert run.wait(300) == 0, Path("log").read_text()
    assert has_waited()
    assert s3.contents("bucket/many-out") == undisturbed


def test_an_output_has_one_writer_and_a_dead_writers_lease_lapses(s3):
    hold = (
        "import time\n"
        "from segdask.formats.locks import locked\n"
        "with locked('s3://bucket/held'): time.sleep(600)"
    )
    job = "segment", write_swatches("swatches", [1]), "-o", "s3://bucket/held"
    with running(sys.executable, "-c", hold):
        wait_until(lambda: s3.files.exists("bucket/held/.segdask/lock"))
        assert "being written by another run" in segdask(*job, status=1)
    assert "1 image done" in segdask(*job)
