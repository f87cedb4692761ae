"""map.html in headless Chromium, with no network. `make test-page` installs what this needs."""

import csv
import io
import os
import shutil
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.path import Path as Polygon
from PIL import Image

import nearfield as nf
from maps import LAYOUT, MARKUP, ODD_TEXTS, QUARTERS, VECTORS, N, grid_map, layers_of
from nearfield._report.data import Images, MapData
from nearfield._report.page import Shown, inline_page, write_page
from nearfield._report.palette import PALETTE
from reference import normal

if os.environ.get("NEARFIELD_REQUIRE_BROWSER") != "1":
    pytest.importorskip("playwright")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed", allow_module_level=True)

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=10_000)  # other tests run beside these

DATA = grid_map()
TEXTS, LABELS = DATA.columns["text"], DATA.topics.labels
DESKTOP = {"viewport": {"width": 1200, "height": 640}}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


@contextmanager
def opened(browser, path, settings=DESKTOP):
    """Fails afterwards if the page met an error, asked for anything, or let a text become markup."""
    trouble, asked = [], []
    with browser.new_context(offline=True, reduced_motion="reduce", **settings) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(path.as_uri())
        page.frames[-1].wait_for_selector("body[data-ready]")
        yield page
        assert page.frames[-1].locator("#planted, img, i").count() == 0
    assert not trouble
    assert [url for url in asked if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "map.html"
    with pytest.MonkeyPatch.context() as patch:
        for module in ("columns", "neighbors", "document"):
            patch.setattr(f"nearfield._report.page.{module}.CHUNK_ROWS", 700)
        assert write_page(path, DATA) == Shown(N)
    return path


@pytest.fixture(scope="module")
def shared_page(browser, path):
    with opened(browser, path) as page:
        yield page


@pytest.fixture
def page(shared_page):
    """As it was when it opened."""
    yield shared_page
    shared_page.select_option("#coloring", index=0)
    shared_page.focus("#map")
    for key in ("Escape", "Escape", "0"):
        shared_page.keyboard.press(key)
    assert shared_page.locator("#planted, img, i").count() == 0


def view(page):
    return np.array(page.get_attribute("#map", "data-view").split(","), float)


def on_screen(page, points):
    (x, y, scale), box = view(page), page.locator("#map").bounding_box()
    return (np.subtract(points, (x, y)) * (scale, -scale)) + np.array(
        [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]
    )


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done, 120)))")


def dot_colors(page, points=LAYOUT):
    """What the screen shows at each of the points, without the names."""
    page.mouse.move(0, 0)
    settle(page)
    shot = page.screenshot(style="#labels, #tools, #hint { display: none }")
    x, y = on_screen(page, points).astype(int).T
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"))[y, x].astype(float)


def names_on_map(page):
    """Checks that none overlaps another."""
    settle(page)
    found = page.eval_on_selector_all(
        ".label", "(all) => all.map((e) => [e.textContent, e.getBoundingClientRect()])"
    )
    for (_, a), (_, b) in combinations(found, 2):
        assert (
            a["right"] <= b["left"]
            or b["right"] <= a["left"]
            or a["bottom"] <= b["top"]
            or b["bottom"] <= a["top"]
        )
    return {name for name, _ in found}


def rows_in(page, selector):
    return page.eval_on_selector_all(
        f"{selector} [data-row]", "(all) => all.map((e) => Number(e.dataset.row))"
    )


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def selected(page):
    return [int(line["row"]) for line in downloaded(page)]


def search(page, query):
    page.fill("#search", query)
    expect(page.locator("#filters")).to_contain_text(f"Search: {query}×")  # noqa: RUF001
    return rows_in(page, "#list")


def check_neighbors(page, row, k=15):
    """Those that are listed, against brute force."""
    expect(page.locator("#chosen-name")).to_have_text(f"Row {row}")
    apart = np.linalg.norm(VECTORS.astype(float) - VECTORS[row], axis=1)
    nearest = np.argsort(apart)[1 : k + 1]
    assert rows_in(page, "#neighbors") == nearest.tolist()
    distances = np.array(page.locator("#neighbors .figure").all_text_contents(), float)
    np.testing.assert_allclose(distances, apart[nearest], atol=6e-4)
    settle(page)
    opacities = "(points) => points.map(([x, y]) => marks.getContext('2d').getImageData(x, y, 1, 1).data[3])"
    corner = page.locator("#map").bounding_box()
    assert set(
        page.evaluate(opacities, (on_screen(page, LAYOUT[nearest]) - (corner["x"], corner["y"])).tolist())
    ) == {255}
    return nearest


def test_every_row_is_drawn_in_its_topics_colour(page):
    assert page.title() == page.text_content("h1") == MARKUP
    seen = dot_colors(page)
    errors = [
        np.abs(seen - (0.85 * regions.colors[labels] + 0.15 * 255)).max()
        for regions, labels in zip(DATA.regions, LABELS, strict=True)
    ]
    assert min(errors) < 20


def test_names_are_coarse_from_afar_and_fine_from_near(page):
    page.keyboard.press("-")
    page.keyboard.press("-")
    assert names_on_map(page) == set(QUARTERS)
    page.keyboard.press("0")
    assert {*QUARTERS, "<i>$a^$</i>"} <= names_on_map(page)
    page.mouse.move(*on_screen(page, (11, 11)))
    for _ in range(2):
        page.mouse.wheel(0, -300)
    page.wait_for_function("() => !labels.textContent.includes('maple')")
    assert {"fine 18", "fine 27"} <= names_on_map(page) <= set(DATA.topics.names[2])
    before = view(page)
    page.mouse.down()
    page.mouse.move(*on_screen(page, (12, 9)))
    page.mouse.up()
    np.testing.assert_allclose(view(page) - before, (-1, 2, 0), atol=0.05)


def test_the_tree_lists_sizes_and_examples_and_goes_there(page):
    assert page.locator("#tree > li > .branch .name").all_text_contents() == QUARTERS
    assert page.locator("#tree > li > .branch .figure").all_text_contents() == ["400"] * 4
    page.get_by_label("Inside cloud").click()
    assert rows_in(page, "#tree > li:last-child > ul > .examples") == DATA.topics.examples[0][3].tolist()
    whole = view(page)
    page.locator("#tree").get_by_text("middle 14").click()
    np.testing.assert_allclose(view(page)[:2], (34.5, 24.5))
    assert view(page)[2] > 2 * whole[2]
    assert selected(page) == np.flatnonzero(LABELS[1] == 14).tolist()
    assert page.locator("#words .name").all_text_contents() == ["cloud"]


def test_a_click_on_a_name_selects_its_topic(page):
    page.keyboard.press("-")
    page.keyboard.press("-")
    settle(page)
    box = page.locator(".label", has_text="river").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.locator("#filters .name")).to_have_text("river")
    expect(page.locator("#count")).to_have_text("400 rows")


def test_colouring_and_selecting_by_columns(page):
    offered = ["Topics", "Duplicates", "Outlier score", "cluster", MARKUP, "score", "author", "when"]
    assert page.locator("option").all_text_contents() == offered
    page.select_option("#coloring", index=4)
    assert page.locator("#legend .name").all_text_contents() == [MARKUP, "plain"]
    expected = 255 * (0.15 + 0.85 * np.array([to_rgb(color) for color in PALETTE[:2]]))
    np.testing.assert_allclose(dot_colors(page), expected[np.arange(N) % 2], atol=20)

    page.select_option("#coloring", "author")
    assert (
        len(set(page.eval_on_selector_all("#legend .swatch", "(all) => all.map((e) => e.style.cssText)")))
        == 45
    )
    for name in ("author7", "author44"):
        page.locator("#legend").get_by_text(name, exact=True).click()
    assert selected(page) == [row for row in range(N) if row % 45 in (7, 44)]

    page.select_option("#coloring", "score")
    expect(page.locator("#legend .entry")).to_have_text(["no value1"])
    page.get_by_label("score to").fill("0.2")
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_have_text("3 rows")  # of the two authors
    assert rows_in(page, "#list") == [7, 44, 52]


def test_duplicates_and_outliers_stand_out(page):
    for name, rows, originals in [
        ("Duplicates", [500, 501, 1200], [20, 21]),
        ("Outlier score", [7, 407, 807, 1207], []),
    ]:
        page.select_option("#coloring", name)
        assert np.flatnonzero(dot_colors(page).min(axis=1) < 150).tolist() == [*originals, *rows]
        page.locator("#findings").get_by_text(name[:7]).click()
        assert rows_in(page, "#list") == rows
        page.keyboard.press("Escape")
    page.mouse.click(*on_screen(page, LAYOUT[500]))
    page.get_by_text("Select its copies").click()
    assert selected(page) == [20, 500, 501]


def test_the_lasso_selects_what_it_encloses(page):
    corners = [(2.3, 2.4), (30.6, 4.3), (12.4, 12.7), (16.7, 33.2), (1.6, 25.3)]
    first, *others = np.rint(on_screen(page, corners))
    inside = np.flatnonzero(Polygon([first, *others]).contains_points(on_screen(page, LAYOUT)))
    page.click("#lasso")
    page.mouse.move(*first)
    page.mouse.down()
    for corner in others:
        page.mouse.move(*corner)
    page.mouse.up()
    expect(page.locator("#count")).to_have_text(f"{len(inside)} rows")
    assert selected(page) == inside.tolist()
    assert page.locator("#words .name").first.text_content() == "maple"
    counts = sorted(np.bincount(inside % 2).astype(str), key=int, reverse=True)
    assert page.locator("#classes-1 .figure").all_text_contents() == counts
    page.eval_on_selector("#scroller", "(e) => e.scrollTop = e.scrollHeight")
    expect(page.locator("#list [data-row]").last).to_have_attribute("data-row", str(inside[-1]))
    expect(page.locator("#list [data-row]").last).to_be_in_viewport()


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("cat", [3, 50, 130]),
        ('"cat"', [3, 130]),
        ("CAFE wild", [130]),
        ("row 0", [0]),
        ("row 1600", []),
        ("котен", [700]),
        ("猫", [701]),
        ("=hyperlink(", [901]),
        (".*", []),
        ('"river number 25"', [25]),
        ("author44 157", [1574]),
        (str(2**60 + 12), [12]),
    ],
)
def test_search_finds_words_and_their_beginnings(shared_page, query, rows):
    assert search(shared_page, query) == rows
    shared_page.keyboard.press("Escape")


def test_matches_stand_out(page):
    rows = search(page, "cat")
    assert page.locator("#list mark").all_text_contents() == ["Cat", "cat", "CAT"]
    assert np.flatnonzero(dot_colors(page).min(axis=1) < 190).tolist() == rows
    search(page, "middle 12")
    page.locator("#named").get_by_text("middle 12").click()
    expect(page.locator("#count")).to_have_text("100 rows")
    expect(page.locator("#search")).to_have_value("")


def test_the_download_has_every_column_and_no_formula(page):
    lines = downloaded(page)
    assert [line["row"] for line in lines] == [str(row) for row in range(N)]
    assert lines[501] == {
        "row": "501", "id": str(2**60 + 501), "cluster": "1", "text": TEXTS[501], MARKUP: "plain",
        "score": "45.1", "author": "author6", "when": "2021-05-16", "topic": "middle 6",
        "duplicate_of": "20", "outlier": "1", "x": "12", "y": "21",
    }  # fmt: skip
    assert [line["score"] for line in lines[:2]] == ["", "-4.9"]
    assert lines[20]["duplicate_of"] == "-1"
    changed = {row: line["text"] for row, line in enumerate(lines) if line["text"] != TEXTS[row]}
    assert changed == {901: "'" + ODD_TEXTS[901], 902: "'" + ODD_TEXTS[902], 904: "nul\ufffdhere"}


def test_a_click_shows_the_true_neighbours(page):
    page.mouse.move(*on_screen(page, LAYOUT[900]))
    expect(page.locator("#tip .text")).to_have_text(MARKUP)
    page.mouse.click(*on_screen(page, LAYOUT[900]))
    nearest = check_neighbors(page, 900)
    assert page.locator("#chosen dd button").all_text_contents() == ["cloud", "middle 10", "fine 36"]
    page.locator("#neighbors button").first.click()
    check_neighbors(page, nearest[0])


def test_the_keyboard_does_it_all(page):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page.focus("#search")
    press("Tab", "Tab")
    expect(page.locator("#map")).to_be_focused()
    before = view(page)
    press("+", "+", "ArrowRight", "ArrowUp", "ArrowUp", "Enter")
    assert (view(page) > before).all()
    check = np.linalg.norm(LAYOUT - view(page)[:2], axis=1).argmin()
    expect(page.locator("#chosen-name")).to_have_text(f"Row {check}")
    press("v")
    box, (x, y) = page.locator("#map").bounding_box(), on_screen(page, LAYOUT).T
    n_in_view = ((x >= box["x"]) & (x <= box["x"] + box["width"]) & (y >= 0) & (y <= box["height"])).sum()
    expect(page.locator("#count")).to_have_text(f"{n_in_view} rows")

    press("Escape")
    page.locator("#tree > li > .branch .entry").nth(2).focus()
    press("ArrowRight", *["ArrowDown"] * 4, "Enter")
    expect(page.locator("#filters .name")).to_have_text("middle 8")
    page.focus("#list")
    press("End", "ArrowUp", "Enter")
    expect(page.locator("#chosen-name")).to_have_text(f"Row {np.flatnonzero(LABELS[1] == 8)[-2]}")
    press("Escape")
    expect(page.locator("#list")).to_be_focused()
    press("/")
    expect(page.locator("#search")).to_be_focused()


def test_on_a_phone(browser, path):
    phone = {
        "viewport": {"width": 375, "height": 667},
        "has_touch": True,
        "is_mobile": True,
        "color_scheme": "dark",
    }
    with opened(browser, path, phone) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.locator("#map").bounding_box()["height"] > 280
        assert set(QUARTERS) <= names_on_map(page)
        assert on_screen(page, LAYOUT)[:, 0].max() < page.locator("#tools").bounding_box()["x"]
        page.touchscreen.tap(*on_screen(page, LAYOUT[45]))
        check_neighbors(page, 45)
        expect(page.locator("#chosen .text")).to_be_in_viewport()

        before, fingers = view(page), page.context.new_cdp_session(page)
        for kind, apart in [("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", 0)]:
            points = [{"x": 180 + side * apart, "y": 200} for side in (-1, 1) if apart]
            fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        settle(page)
        assert view(page)[2] == pytest.approx(3 * before[2], rel=0.01)

        page.locator("#tabs").get_by_text("Topics").click()
        page.locator("#tree").get_by_text("stone", exact=True).click()
        page.locator("#tabs").get_by_text("Rows").click()
        assert selected(page) == np.flatnonzero(LABELS[0] == 2).tolist()


def test_in_a_notebook(browser, tmp_path):
    (tmp_path / "notebook.html").write_text(
        f'<meta charset="utf-8"><h1>A cell</h1>{inline_page(DATA)}', "utf-8"
    )
    with opened(browser, tmp_path / "notebook.html", {"viewport": {"width": 900, "height": 800}}) as page:
        frame = page.frames[-1]
        assert frame.text_content("h1") == MARKUP
        assert search(frame, "cat") == [3, 50, 130]
        with page.expect_download():
            frame.click("#download")


def test_a_sample_lies_over_the_density_and_keeps_its_true_neighbours(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("nearfield._report.page.document.MOST_ROWS", 400)
    texts = np.array([f"text {row} " + "long " * 50 for row in range(N)], object)
    data = replace(
        DATA, columns={"text": texts} | {f"c{i}": np.arange(N) % 2 for i in range(12)}, clusters=None
    )
    assert write_page(tmp_path / "map.html", data) == Shown(400)
    with opened(browser, tmp_path / "map.html") as page:
        expect(page.locator("#caption")).to_contain_text("A sample of 400 over the density of all 1,600 rows")
        expect(page.locator("#caption")).to_contain_text("1 column left out")
        lines = downloaded(page)
        rows = [int(line["row"]) for line in lines]
        assert np.array_equal(np.array(rows) // 4, np.arange(400))
        assert all(line["text"] == texts[row][:63] + "…" for row, line in zip(rows, lines, strict=True))
        seen = dot_colors(page)
        assert seen.min(axis=1).max() < 250
        assert np.flatnonzero(np.ptp(seen, axis=1) > 30).tolist() == rows

        assert search(page, f"row {rows[77]}") == [rows[77]]
        page.click("#list [data-row]")
        nearest = check_neighbors(page, rows[77], k=10)
        expect(page.locator("#neighbors").get_by_text("outside the sample")).to_have_count(
            len(set(nearest) - set(rows))
        )


def encoded(image, kind):
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def thumbnail_colors(page, selector):
    colors = """(selector) => {
        const at = (e) => [...e.getContext("2d").getImageData(e.width / 2, e.height / 2.8, 1, 1).data];
        const colors = [...document.querySelectorAll(selector)].map(at);
        return colors.every((color) => color[3]) && colors;
    }"""
    return np.array(page.wait_for_function(colors, arg=f"{selector} .thumbnail").json_value())[:, :3]


def test_images_are_shown_and_bad_ones_counted(browser, tmp_path):
    red = Image.new("RGB", (300, 200), "red")
    Image.new("P", (8, 8), (0, 0, 255)).save(tmp_path / "blue.gif")
    (tmp_path / "notes.png").write_text("no image")
    good = [encoded(red, "jpeg"), "blue.gif", {"bytes": None, "path": str(tmp_path / "blue.gif")}]
    good += [encoded(Image.new("RGBA", (9, 9)), "png")]
    bad = [encoded(red, "png")[:100], "gone.png", "notes.png", ".", None]
    cells = np.array([*good, *bad, *["blue.gif"] * (N - 9)], object)
    assert write_page(tmp_path / "map.html", replace(DATA, images=Images(cells, [tmp_path]))) == Shown(
        N, N, 5
    )
    with opened(browser, tmp_path / "map.html") as page:
        expect(page.locator("#caption")).to_contain_text("5 images missing or damaged")
        expect(page.locator("#list").get_by_label("missing or damaged")).to_have_count(5)
        expected = [(255, 0, 0), (0, 0, 255), (0, 0, 255), (255, 255, 255), (227, 230, 236)]
        np.testing.assert_allclose(thumbnail_colors(page, "#list")[:5], expected, atol=6)
        page.wait_for_function("""() => {
            const { data } = marks.getContext("2d").getImageData(0, 0, marks.width, marks.height);
            return data.filter((blue, i) => i % 4 === 2 && blue > 250 && data[i - 1] < 5).length > 10_000;
        }""")  # on the map too


def test_past_the_limit_only_examples_have_images(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("nearfield._report.page.document.MOST_ROWS", 20 * (N - 1))
    pixels = np.broadcast_to(np.uint8(np.arange(N) * 37 % 256)[:, None, None], (N, 28, 28))
    assert write_page(tmp_path / "map.html", replace(DATA, images=Images(pixels))) == Shown(N, 3 * 64)
    with opened(browser, tmp_path / "map.html") as page:
        expect(page.locator("#caption")).to_contain_text("images for examples only")
        page.get_by_label("Inside cloud").click()
        np.testing.assert_allclose(
            thumbnail_colors(page, "#tree")[:, 0], pixels[DATA.topics.examples[0][3], 0, 0], atol=4
        )


def test_pixels_of_any_type_keep_their_brightness_and_transparency(browser, tmp_path):
    pixels = np.ones((N, 8, 8, 4), np.float32)
    pixels[:3] = np.array([(0.2, 0.2, 0.2, 1), (0.6, 0.6, 0.6, 1), (0, 0, 0, 0)])[:, None, None]
    write_page(tmp_path / "map.html", replace(DATA, images=Images(pixels)))
    with opened(browser, tmp_path / "map.html") as page:
        np.testing.assert_allclose(thumbnail_colors(page, "#list")[:3, 0], (51, 153, 255), atol=4)


def test_two_rows_on_one_spot_with_long_texts(browser, tmp_path):
    texts = np.array(["filler " * 5000 + "needle " + "filler " * 5000, None], object)
    columns = {
        "text": texts,
        "when": np.array(["2020-01-02", "NaT"], "M8[ns]"),
        "row": np.array([True, False]),
    }
    graph = nf.knn_graph(np.ones((2, 3), np.float32), 1, device="cpu")
    topics = layers_of([np.zeros(2, int)], [[""]])
    write_page(
        tmp_path / "map.html", MapData("", np.zeros((2, 2), np.float32), graph, topics, columns, "text")
    )
    with opened(browser, tmp_path / "map.html") as page:
        lines = downloaded(page)
        assert [line["row_found"] + line["row"] + line["when"][:10] for line in lines] == [
            "0True2020-01-02",
            "1False",
        ]
        assert search(page, "need") == [0]
        expect(page.locator("#list mark")).to_be_in_viewport()
        page.click("#zoom-to")
        page.click("#list [data-row]")
        expect(page.locator("#neighbors .figure")).to_have_text(["0.000"])
        assert np.isfinite(view(page)).all()


def test_untidy_columns_keep_their_values_and_can_colour(browser, tmp_path, monkeypatch):
    pa = pytest.importorskip("pyarrow")
    monkeypatch.setenv("HOME", "/home/me")
    rows = np.arange(120)
    times = np.datetime64("2020-01-01T01:02:03.004005") + rows * np.timedelta64(1, "h")
    columns = {
        "genre": [f"kind {row % 30}" for row in rows],
        "class": rows % 30,
        "user_id": np.where(rows, 1234567890123456.0 + rows % 30, np.nan),
        "sent": pa.array(times).cast(pa.timestamp("us", "+01:00")),
        "took": pa.array(rows * 1500, pa.duration("ms")),
        "file": [f"/home/me/private/{'ab'[row % 2]}/{row}.png" for row in rows],
    }
    found = nf.Map(VECTORS[:120], columns=columns, text="genre", images="file", device="cpu")
    write_page(tmp_path / "map.html", found._results.map_data())
    with opened(browser, tmp_path / "map.html") as page:
        expected = {
            "genre": "kind 1", "class": "1", "user_id": "1234567890123457",
            "sent (UTC)": "2020-01-01T02:02:03.004005", "took (s)": "1.5", "file": "b/1.png",
        }  # fmt: skip
        assert downloaded(page)[1].items() >= expected.items()
        assert page.locator("optgroup option").all_text_contents() == list(expected)[:-1]
        page.select_option("#coloring", "class")
        expect(page.locator("#legend .entry")).to_have_count(30)
        assert search(page, "1234567890123457") == [1, 31, 61, 91]


def test_stop_words_and_those_common_by_chance_do_not_describe_a_selection(browser, tmp_path):
    texts = np.array(["old" if row % 10 == 0 else "" for row in range(N)], object)
    texts[:8] = ["old oak", "old oak", *["her oak"] * 6]
    write_page(tmp_path / "map.html", replace(DATA, columns={"text": texts}))
    with opened(browser, tmp_path / "map.html") as page:
        search(page, "oak")
        assert page.locator("#words .name").all_text_contents() == ["oak"]


def test_a_list_taller_than_any_element_reaches_its_last_row(browser, tmp_path):
    n = 300_000
    others = np.arange(1, n + 1)[:, None] % n
    graph = replace(DATA.graph, indices=others, distances=np.full((n, 1), -1234, np.float32))
    topics = layers_of([np.arange(n) % 3], [QUARTERS[:3]])
    assert write_page(tmp_path / "map.html", MapData("", normal(n, 2), graph, topics)) == Shown(n)
    with opened(browser, tmp_path / "map.html") as page:
        page.locator("#list").press("End")
        expect(page.locator(f"#list [data-row='{n - 1}']")).to_be_in_viewport(ratio=0.9)
        page.keyboard.press("Enter")
        expect(page.locator("#neighbors .entry")).to_have_text(["Row 0-1230"])
