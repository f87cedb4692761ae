"""The ways to give a map its images, and their way through a saved folder to the page."""

import io
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import nearfield as nf
from nearfield._cli import main
from nearfield._report.page import thumbnails
from reference import normal

pytestmark = pytest.mark.usefixtures("folder")

N = 30
PIXELS = np.random.default_rng(0).integers(0, 256, (N, 4, 6), np.uint8)
X = normal(N, 5)


@pytest.fixture
def shown(monkeypatch):
    """Each row's image, as the last page read it. No picture is drawn."""
    images, sheet = {}, thumbnails._sheet

    def noting(read, rows, *rest):
        images.update({row: read(row) for row in rows.tolist()})
        return sheet(read, rows, *rest)

    monkeypatch.setattr(thumbnails, "_sheet", noting)
    monkeypatch.setattr("nearfield._report.picture.write_picture", lambda path, *_: path.touch())
    return images


def check(shown, missing=()):
    """A file's thumbnail is larger, and has white above and below it."""
    assert sorted(shown) == list(range(N))
    assert [row for row in range(N) if shown[row] is None] == list(missing)
    for row in set(shown) - set(missing):
        image = np.asarray(shown[row].convert("L"), float)
        if image.shape == (4, 6):
            np.testing.assert_array_equal(image, PIXELS[row])
        else:
            assert image[21:106].mean() == pytest.approx(PIXELS[row].mean(), abs=3)
    shown.clear()


def run(line):
    return main([*line.split(), "--device", "cpu"])


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    return file.getvalue()


def test_the_rows_of_an_idx_file(shown, capsys):
    Path("rows.idx").write_bytes(b"\0\0\x08\x03" + np.array(PIXELS.shape, ">u4").tobytes() + PIXELS.tobytes())
    assert run("map rows.idx --images -o out") == 0
    assert "30 thumbnails" in capsys.readouterr().out
    check(shown)
    nf.load("out").save("again")
    check(shown)
    Path("rows.idx").unlink()
    with pytest.warns(UserWarning, match="no images"):
        nf.load("out").save("without")


def test_paths_beside_the_input_and_hugging_faces_column(shown, capsys):
    Path("set/files").mkdir(parents=True)
    for row in range(1, N):
        Path(f"set/files/a {row}.png").write_bytes(png(PIXELS[row])[: 50 if row == 2 else None])
    columns = {"embedding": list(X), "path": [f"files/a {row}.png" for row in range(N)]}
    columns["image"] = [{"bytes": png(pixels), "path": None} for pixels in PIXELS]
    parquet.write_table(pa.table(columns), "set/rows.parquet")

    assert run("map set/rows.parquet --images PATH -o out") == 0
    assert "2 of the page's 30 images are missing or damaged" in capsys.readouterr().err
    report = json.loads(Path("out/report.json").read_text())["shown"]
    assert (report["images"]["missing_or_damaged"], report["text"]) == (2, None)
    check(shown, missing=[0, 2])

    assert run("map set/rows.parquet --images image -o out") == 0
    check(shown)
    for option, message in [("", "is not an IDX file"), ("photo", "must be one of: path, image")]:
        assert run(f"map set/rows.parquet -o out --images {option}") == 1
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["array", "shape", "pillow", "paths"])
def test_from_python_through_a_folder_and_a_pickle(shown, kind):
    paths = [Path(f"{row}.png") for row in range(N)]
    for path, pixels in zip(paths, PIXELS, strict=True):
        path.write_bytes(png(pixels))
    images = {"array": PIXELS, "shape": (4, 6), "pillow": list(map(Image.fromarray, PIXELS)), "paths": paths}
    mapped = nf.Map(PIXELS.reshape(N, -1), images=images[kind], device="cpu")
    assert re.fullmatch(r"<iframe [^<>]*></iframe>", pickle.loads(pickle.dumps(mapped))._repr_html_())
    check(shown)
    mapped.save("out")
    shown.clear()
    nf.load("out").save("out")
    check(shown)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ((2, 3), "the rows have 5 values"),
        (np.zeros((N, 3, 8, 8)), r"shape \(3, 8, 8\)"),
        (np.arange(N), "holds int64"),
        (PIXELS[1:], "29"),
    ],
)
def test_what_cannot_be_images_is_refused(images, message):
    with pytest.raises(ValueError, match=message):
        nf.Map(X, images=images, device="cpu")
