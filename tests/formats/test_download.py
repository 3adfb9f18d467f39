"""Lists of URLs, against our own servers on loopback only."""

import csv
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import segdask
from segdask.formats.download import Download
from tests.tools import encode

IMAGE = encode(np.full((4, 4), 7, np.uint8))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hits[self.path] += 1
        _, kind, *rest = self.path.split("/", 2)
        status = {"missing": 404, "to": 302, "busy": 503 if self.server.busy else 200}.get(
            kind, 200
        )
        self.send_response(status)
        if kind == "to":
            self.send_header("Location", rest[0])
        self.end_headers()
        with suppress(OSError):
            for _ in range(200 if kind in ("drip", "endless") else 0):
                self.wfile.write(b"x" * (1 if kind == "drip" else 10_000))
                time.sleep(0.05 * (kind == "drip"))
            self.wfile.write(b"<html>" if kind == "page" else IMAGE)

    def log_message(self, *_):
        pass


@contextmanager
def serving(host):
    with ThreadingHTTPServer((host, 0), Handler) as server:
        server.hits, server.busy, server.url = (
            Counter(),
            True,
            f"http://{host}:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server():
    with serving("127.0.0.1") as server:
        yield server


def ingest(cli, urls, status, allow=True):
    """Return each row's status and cause."""
    Path("urls.csv").write_text("URL;tags\n" + "".join(f"{url};cow\n" for url in urls))
    settings = ["timeout=1", "retries=1", "max_bytes=100000", *["allow=['127.0.0.1/32']"] * allow]
    cli(
        "ingest",
        "urls.csv",
        "-o",
        "web.zarr",
        *(f"--set=download.{setting}" for setting in settings),
        status=status,
    )
    with open("web.zarr/status.csv") as file:
        return [(row["status"], row["cause"]) for row in csv.DictReader(file)]


def test_each_row_gets_a_status_and_a_second_run_retries_only_what_may_pass(cli, server):
    paths = ["/ok", "/ok", "/to//moved", "/missing", "/page", "/endless", "/drip", "/busy"]
    urls = [server.url + path for path in paths]
    statuses = [status for status, _ in ingest(cli, urls, 3)]
    assert statuses == ["stored"] * 3 + ["failed"] * 2 + ["refused"] + ["passing"] * 2
    assert (server.hits["/ok"], server.hits["/missing"], server.hits["/busy"]) == (1, 1, 2)

    server.busy = False
    server.hits.clear()
    assert [status for status, _ in ingest(cli, urls, 3)] == [*statuses[:-1], "stored"]
    assert server.hits.keys() == {"/endless", "/drip", "/busy"}
    assert len(segdask.open("web.zarr")) == 3


def test_by_default_a_list_reaches_no_private_address_and_no_file(cli, server, tmp_path):
    (tmp_path / "secret.png").write_bytes(IMAGE)
    hosts = ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]
    urls = [f"http://{host}:{server.server_port}/ok" for host in hosts]
    rows = ingest(
        cli, [*urls, f"file://{tmp_path}/secret.png", tmp_path / "secret.png"], 1, allow=False
    )
    assert {status for status, _ in rows} == {"refused"}
    assert not server.hits


def test_a_redirect_is_held_to_the_same_rules(cli, server, tmp_path):
    (tmp_path / "secret.png").write_bytes(IMAGE)
    with serving("127.0.0.2") as private:
        rows = ingest(
            cli,
            [f"{server.url}/to/{private.url}/ok", f"{server.url}/to/file://{tmp_path}/secret.png"],
            1,
        )
    assert [status for status, _ in rows] == ["refused"] * 2
    assert (len(server.hits), len(private.hits)) == (2, 0)


def test_addresses_are_judged_without_connecting():
    private = "10.0.0.1 169.254.1.1 100.64.0.1 224.0.0.1 0.0.0.0 fd00::1 fe80::1%eth0 64:ff9b::a00:1 2002:a00:1::"
    assert not any(map(Download().permits, private.split()))
    assert all(map(Download().permits, ["93.184.216.34", "2606:2800:220:1::1"]))


def test_a_parquet_list_keeps_its_tags_and_a_changed_row_is_not_fetched_again(server):
    for tags in (["cow"], ["cow", "hay"]):
        pyarrow.parquet.write_table(
            pyarrow.table({"URL": [f"{server.url}/ok"], "tags": [tags]}), "urls.parquet"
        )
        segdask.ingest("urls.parquet", "web.zarr", download={"allow": ["127.0.0.1"]})
    dataset = segdask.dataflow.sources.list_source(str(Path("web.zarr").resolve()))
    (record,) = next(dataset.shards(9)).read("image", "labels")
    assert (
        record.parts["image"],
        b'["cow", "hay"]' in record.parts["labels"],
        server.hits["/ok"],
    ) == (IMAGE, True, 1)
