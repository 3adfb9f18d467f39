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


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the path")
def test_the_page_sorts_filters_fades_and_compares_with_no_error_and_no_request(scenes, model_path):
    data, name = Path(shutil.copytree(scenes / "test", "data")), "<img src=x onerror=alert(1)>"
    for kind in ("images", "masks"):
        (data / kind / "100.png").rename(data / kind / f"{name}.png")
    for out, strength in (("out", 4), ("other", 3000)):
        segdask.predict(model_path, data, confidence=True, smoothing={"strength": strength}).write(
            out
        )
        segdask.evaluate(out, data)
    url, troubles = Path(segdask.write_report("out", compare="other")).as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET
        ).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda trouble: troubles.append(trouble))
        page.on("request", lambda request: request.url == url or troubles.append(request.url))
        page.goto(url)

        def shown(key):
            return [
                card.get_attribute(f"data-{key}") for card in page.locator("figure:visible").all()
            ]

        for order, key, backwards in (
            ("worst first", "accuracy", False),
            ("surest first", "confidence", True),
            ("most behind it", "gain", False),
        ):
            page.select_option("#order", label=order)
            assert len(values := list(map(float, shown(key)))) == 6
            assert values == sorted(values, reverse=backwards)
        with_water = [classes for classes in shown("classes") if "2" in classes.split()]
        page.select_option("#class", label="water")
        assert shown("classes") == with_water
        assert 0 < len(with_water) < 6
        page.fill("#fade", "0.25")
        assert (
            page.locator(".layer").first.evaluate("layer => getComputedStyle(layer).opacity")
            == "0.25"
        )
        assert name in page.locator("figcaption b").all_text_contents()
    assert troubles == []
