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
from segdask.pipelines.sources.locations import list_source
from tests.tools import encode

IMAGE = encode(np.full((4, 4), 7, np.uint8))


class Handler(BaseHTTPRequestHandler):
    """The first step of a path says how to answer. `/to/<address>` redirects to that address."""

    def do_GET(self):
        self.server.hits[self.path] += 1
        kind, _, address = self.path[1:].partition("/")
        statuses = {"missing": 404, "to": 302}
        if self.server.busy:
            statuses["busy"] = 503
        self.send_response(statuses.get(kind, 200))
        if kind == "to":
            self.send_header("Location", address)
        self.end_headers()
        with suppress(OSError):  # the client may hang up
            self.send_body(kind)

    def send_body(self, kind):
        if kind == "drip":
            for _ in range(600):
                self.wfile.write(b"x")
                time.sleep(0.05)
        elif kind == "endless":
            self.wfile.write(b"x" * 2_000_000)
        elif kind == "page":
            self.wfile.write(b"<html>")
        else:
            self.wfile.write(IMAGE)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    # The default queue holds 5 connections. One that finds it full waits a second to try again.
    request_queue_size = 64


@contextmanager
def serving(host):
    with Server((host, 0), Handler) as server:
        server.hits = Counter()
        server.busy = True
        server.url = f"http://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server():
    with serving("127.0.0.1") as server:
        yield server


def ingest(cli, urls, status, allow=True):
    """Ingest a list, expecting an exit status, and return each row's status."""
    Path("urls.csv").write_text("URL;tags\n" + "".join(f"{url};cow\n" for url in urls))
    settings = ["timeout=3", "retries=1", "max_bytes=100000"]
    if allow:
        settings.append("allow=['127.0.0.1/32']")
    options = [f"--set=download.{setting}" for setting in settings]
    cli("ingest", "urls.csv", "-o", "web.zarr", *options, status=status)
    with open("web.zarr/status.csv") as file:
        return [row["status"] for row in csv.DictReader(file)]


def test_each_row_gets_a_status_and_a_second_run_retries_only_what_may_pass(cli, server):
    paths = ["/ok", "/ok", "/to//moved", "/missing", "/page", "/endless", "/drip", "/busy"]
    urls = [server.url + path for path in paths]
    statuses = ingest(cli, urls, status=3)
    assert statuses == ["stored"] * 3 + ["failed"] * 2 + ["refused"] + ["passing"] * 2
    assert server.hits["/ok"] == 1
    assert server.hits["/missing"] == 1
    assert server.hits["/busy"] == 2

    server.busy = False
    server.hits.clear()
    assert ingest(cli, urls, status=3) == [*statuses[:-1], "stored"]
    assert server.hits.keys() == {"/endless", "/drip", "/busy"}
    assert len(segdask.open("web.zarr")) == 3


def test_by_default_a_list_reaches_no_private_address_and_no_file(cli, server, tmp_path):
    (tmp_path / "secret.png").write_bytes(IMAGE)
    hosts = ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]
    urls = [f"http://{host}:{server.server_port}/ok" for host in hosts]
    paths = [f"file://{tmp_path}/secret.png", tmp_path / "secret.png"]
    assert set(ingest(cli, urls + paths, status=1, allow=False)) == {"refused"}
    assert not server.hits


def test_a_redirect_is_held_to_the_same_rules(cli, server, tmp_path):
    (tmp_path / "secret.png").write_bytes(IMAGE)
    with serving("127.0.0.2") as private:
        targets = [f"{private.url}/ok", f"file://{tmp_path}/secret.png"]
        statuses = ingest(cli, [f"{server.url}/to/{target}" for target in targets], status=1)
    assert statuses == ["refused", "refused"]
    assert len(server.hits) == 2
    assert not private.hits


def test_addresses_are_judged_without_connecting():
    version_4 = ["10.0.0.1", "169.254.1.1", "100.64.0.1", "224.0.0.1", "0.0.0.0"]
    version_6 = ["fd00::1", "fe80::1%eth0", "64:ff9b::a00:1", "2002:a00:1::"]
    assert not any(map(Download().permits, version_4 + version_6))
    assert all(map(Download().permits, ["93.184.216.34", "2606:2800:220:1::1"]))


def test_a_parquet_list_keeps_its_tags_and_a_changed_row_is_not_fetched_again(server):
    for tags in (["cow"], ["cow", "hay"]):
        table = pyarrow.table({"URL": [f"{server.url}/ok"], "tags": [tags]})
        pyarrow.parquet.write_table(table, "urls.parquet")
        segdask.ingest("urls.parquet", "web.zarr", download={"allow": ["127.0.0.1"]})
    dataset = list_source(str(Path("web.zarr").resolve()))
    (record,) = next(dataset.shards(9)).read("image", "labels")
    assert record.parts["image"] == IMAGE
    assert b'["cow", "hay"]' in record.parts["labels"]
    assert server.hits["/ok"] == 1
