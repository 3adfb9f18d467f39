"""Without an extra, what needs it says how to install it, and all else works."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import segdask
from segdask.formats.rasters import open_raster
from tests.tools import write_swatches

PACKAGES = ["aiohttp", "cryptography", "imagecodecs", "s3fs"]
# A package that is None in `sys.modules` cannot be imported, by us or by any library.
WORK_WITHOUT_THEM = f"""
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys({PACKAGES}))

import segdask
from segdask.formats.rasters import open_raster

for layer in ("formats", "store", "report", "dataflow"):
    package = importlib.import_module(f"segdask.{{layer}}")
    for module in pkgutil.walk_packages(package.__path__, f"segdask.{{layer}}."):
        importlib.import_module(module.name)

segdask.ingest("images", "images.zarr")
assert len(segdask.open("images.zarr")) == 2
for path in ("plain.tif", "deflate.tif"):
    with open_raster(path) as raster:
        assert raster.read(slice(0, 20), slice(0, 20)).min() == 7
"""


@pytest.fixture
def hidden(monkeypatch):
    """Hide the packages from segdask. Should a guard miss, nothing is reached all the same."""

    def fail(*arguments, **options):
        pytest.fail("it was about to connect")

    monkeypatch.setattr("segdask.core.extras.is_installed", lambda name: name not in PACKAGES)
    monkeypatch.setattr("fsspec.core.url_to_fs", fail)


def write_tiff(path, **options):
    tifffile.imwrite(path, np.full((32, 32, 3), 7, np.uint8), tile=(16, 16), **options)


def assert_says_how_to_install(message, package, extra):
    assert package in message
    assert "pip install" in message
    assert f"[{extra}]" in message


@pytest.mark.parametrize(
    ("url", "package"),
    [
        ("s3://bucket/images", "s3fs"),
        ("simplecache::s3://bucket/images", "s3fs"),
        ("http://127.0.0.1/a.png", "aiohttp"),
        ("https://127.0.0.1/a.png", "aiohttp"),
    ],
)
def test_a_remote_address_needs_the_extra_remote(hidden, cli, url, package):
    refused = cli("ingest", url, "-o", "images.zarr", status=1)
    assert_says_how_to_install(refused.err, package, "remote")


def test_a_list_of_urls_needs_the_extra_remote_before_a_store_is_made(hidden, cli):
    Path("urls.csv").write_text("url\nnot an address\n")
    refused = cli("ingest", "urls.csv", "-o", "web.zarr", status=1)
    assert_says_how_to_install(refused.err, "aiohttp", "remote")
    assert not Path("web.zarr").exists()


@pytest.mark.parametrize("compression", ["lzw", "jpeg"])
def test_a_compressed_huge_tiff_needs_the_extra_tiff(request, compression):
    write_tiff("huge.tif", compression=compression)
    with open_raster("huge.tif") as raster:
        assert_array_equal(raster.read(slice(0, 20), slice(0, 20)), 7)
    request.getfixturevalue("hidden")
    with pytest.raises(segdask.SegdaskError) as refused, open_raster("huge.tif"):
        pass
    assert_says_how_to_install(str(refused.value), "imagecodecs", "tiff")


def test_certificates_need_the_extra_cluster(hidden, cli):
    refused = cli("certificates", "-o", "tls", status=1)
    assert_says_how_to_install(refused.err, "cryptography", "cluster")
    assert not Path("tls").exists()


def test_local_files_need_none_of_them():
    write_swatches("images", [1, 2])
    write_tiff("plain.tif")
    write_tiff("deflate.tif", compression="zlib", predictor=True)
    done = subprocess.run([sys.executable, "-c", WORK_WITHOUT_THEM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
