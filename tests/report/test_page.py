import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import segdask

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def report(scenes, model_path):
    """The report of a run against a much smoother one. One image is named with markup."""
    data = Path(shutil.copytree(scenes / "test", "data"))
    for kind in ("images", "masks"):
        (data / kind / "100.png").rename(data / kind / f"{MARKUP}.png")
    for out, strength in (("out", 4), ("other", 3000)):
        masks = segdask.predict(model_path, data, confidence=True, smoothing={"strength": strength})
        masks.write(out)
        segdask.evaluate(out, data)
    return Path(segdask.write_report("out", compare="other"))


def shown(page, key):
    """Return one attribute of each visible card, in the page's order."""
    cards = page.locator("figure:visible").all()
    return [card.get_attribute(f"data-{key}") for card in cards]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the path")
def test_the_page_sorts_filters_fades_and_compares_with_no_error_and_no_request(report):
    complaints = []
    requests = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())

        for order, key, descending in (
            ("worst first", "accuracy", False),
            ("surest first", "confidence", True),
            ("most behind it", "gain", False),
        ):
            page.select_option("#order", label=order)
            values = [float(value) for value in shown(page, key)]
            assert len(values) == 6
            assert values == sorted(values, reverse=descending)

        with_water = [classes for classes in shown(page, "classes") if "2" in classes.split()]
        page.select_option("#class", label="water")
        assert shown(page, "classes") == with_water
        assert 0 < len(with_water) < 6

        page.fill("#fade", "0.25")
        layer = page.locator(".layer").first
        assert layer.evaluate("layer => getComputedStyle(layer).opacity") == "0.25"
        assert MARKUP in page.locator("figcaption b").all_text_contents()
    assert complaints == []
    assert requests == [report.as_uri()]
