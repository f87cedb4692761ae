"""map.png, and the colours and places of topics, which the page shares."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.font_manager import fontManager
from matplotlib.image import imread

from maps import MARKUP, grid_map, layers_of
from nearfield._report import picture
from nearfield._report.colors import color_by
from nearfield._report.density import Density, viewport_of
from nearfield._report.palette import PALETTE
from nearfield._report.regions import regions_of
from nearfield._report.rows import sample
from reference import normal


@pytest.fixture
def draw(tmp_path, monkeypatch):
    """Returns the picture's pixels, and the box of each text on it."""
    boxes, render = {}, picture._rendered

    def noting(figure, shaded):
        boxes.update({" ".join(text.get_text().split()): text.get_window_extent() for text in figure.texts})
        return render(figure, shaded)

    def draw(data):
        picture.write_picture(tmp_path / "map.png", data)
        return imread(tmp_path / "map.png"), boxes

    monkeypatch.setattr(picture, "_rendered", noting)
    return draw


def test_topics_are_named_where_they_lie_with_no_legend(draw):
    data = grid_map()
    image, texts = draw(replace(data, title="$title^$"))
    coarse, middle = data.topics.names[:2]
    assert set(texts) <= {"$title^$", "1,600 rows", *coarse, *middle}
    assert len(set(texts) & set(middle)) >= 12
    quarters = [(texts[name].x0 > 1000) * 2 + (texts[name].y0 > 900) for name in coarse]
    assert quarters == [0, 1, 2, 3]
    assert image.shape[:2] == (2000, 2000)


def test_crowded_names_do_not_overlap(draw):
    data = grid_map()
    topics = layers_of([np.arange(1600) % 20], [[f"a rather long name, number {i}" for i in range(20)]])
    _, texts = draw(replace(data, topics=topics, layout=normal(1600, 2), title="crowd"))
    assert set(topics.names[0]) <= set(texts)
    assert not any(a.overlaps(b) for a, b in combinations(texts.values(), 2))


@pytest.mark.parametrize(
    ("values", "written"),
    [
        (
            np.resize(np.array(["$x^$", "a" * 100, "кот", "two\nlines", None], object), 1600),
            {"$x^$", "two lines", "no value"},
        ),
        (np.arange(1600).astype(str), {"smaller classes", "1,540"}),
        (np.append(np.linspace(0, 1, 1598), [np.nan, np.inf]), {"no value (1)"}),
        (np.full(1600, 0.5), set()),
        (np.arange(1600).astype("M8[D]"), set()),
        (np.ma.masked_all(1600, int), {"no value", "1,600"}),
    ],
    ids=["text", "many", "quantity", "constant", "dates", "missing"],
)
def test_any_column_is_drawn_with_its_key(draw, values, written):
    data = replace(grid_map(), topics=None, columns={"$name^$": values}, color="$name^$", title=MARKUP)
    image, texts = draw(data)
    assert written | {"$name^$"} <= set(texts)
    assert 0.01 < (image.min(axis=2) < 0.94).mean() < 0.9
    assert all(0 <= box.x0 < box.x1 <= image.shape[1] for box in texts.values())


def test_no_class_is_pooled_in_grey():
    for n_classes, n_colors in [(45, 45), (500, 60)]:
        coloring = color_by(np.arange(2000) % n_classes, as_classes=True)
        used = {to_rgb(coloring.colors[code]) for code in coloring.codes}
        assert len(used) == n_colors
        assert np.ptp(list(used), axis=1).min() > 0.15


def test_a_topic_has_a_colour_like_its_parents_and_unlike_its_neighbours():
    data = grid_map()
    colors = [regions.colors.astype(float) for regions in data.regions]
    for depth, labels in enumerate(data.topics.labels):
        grid = colors[depth][labels].reshape(40, 40, 3)
        for axis in (0, 1):
            is_border = np.diff(labels.reshape(40, 40), axis=axis) != 0
            assert np.linalg.norm(np.diff(grid, axis=axis), axis=2)[is_border].min() > 20
        nearest = np.linalg.norm(colors[depth][labels][:, None] - colors[0], axis=2).argmin(axis=1)
        assert (nearest == data.topics.labels[0]).mean() > 0.9


def test_a_name_lies_on_the_larger_of_two_islands():
    layout = normal(500, 2) + np.where(np.arange(500) % 5 < 2, 30, 0)[:, None]
    (regions,) = regions_of(layout, layers_of([np.zeros(500, int)], [["all"]]), 1)
    assert np.abs(regions.anchors).max() < 1


def test_characters_that_the_font_lacks_get_one_warning(draw):
    with pytest.warns(UserWarning, match="no font here") as warned:
        draw(replace(grid_map(), title="\u0378\u0379"))
    assert len(warned) == 1


def test_other_fonts_fill_the_gaps_even_if_matplotlib_has_not_listed_them(draw, monkeypatch, caplog):
    paths = [
        font.fname for font in fontManager.ttflist if font.fname.endswith("STIXGeneral.ttf")
    ]  # which Matplotlib brings
    monkeypatch.setattr(
        fontManager, "ttflist", [font for font in fontManager.ttflist if font.name == "DejaVu Sans"]
    )
    monkeypatch.setattr("nearfield._report.fonts.findSystemFonts", lambda: paths)
    draw(replace(grid_map(), title="a\u24b6"))  # a missing character would be a warning, and so an error
    assert not caplog.records


def test_classes_are_counted_over_every_run_of_rows():
    values = np.ma.array(np.arange(1_100_000) % 3 - 1, mask=False)
    values[-1], values[5] = 99, np.ma.masked
    coloring = color_by(values)
    found = dict(zip(coloring.classes, coloring.counts().tolist(), strict=False))
    kinds, counts = np.unique(values.compressed(), return_counts=True)
    assert found == dict(zip(kinds.astype(str), counts, strict=True))
    assert coloring.counts()[-1] == 1


def test_extremes_do_not_take_all_the_shades():
    assert len(set(color_by(np.append(np.linspace(0, 1, 999), 1e9)).codes)) == 64


def test_every_row_is_shaded_where_it_lies_and_outliers_do_not_squash():
    layout = np.random.default_rng(0).random((1_200_000, 2), np.float32)
    layout[:300_000] = 0.1 + 0.2 * layout[:300_000]
    layout[-1] = 1e6, 0.5
    density = Density(viewport_of(layout), 210, 210, len(layout))
    density.add(layout, color_by(layout[:, 1] > 0.5))
    image = density.in_color() / 255
    assert density.viewport.n_outside == 1
    assert (image.min(axis=2) < 1).mean() > 0.88
    assert (image[:, -1].min(axis=1) < 1).sum() == 1, "the outlier is on the right edge"

    def hue(color):
        ink = np.subtract(color, np.min(color))
        return ink / ink.max()

    top, bottom, crowded = image[40, 100], image[170, 150], image[165, 45]
    np.testing.assert_allclose(hue(top), hue(to_rgb(PALETTE[1])), atol=0.03)
    np.testing.assert_allclose(hue(bottom), hue(to_rgb(PALETTE[0])), atol=0.03)
    assert crowded.sum() < 0.8 * bottom.sum()


@pytest.mark.parametrize("n_rows", [1, 5, 7, 1000])
def test_a_sample_has_no_row_twice(n_rows):
    rows = sample(n_rows, 5)
    assert len(rows) == min(n_rows, 5)
    assert (np.diff([-1, *rows, n_rows]) > 0).all()
