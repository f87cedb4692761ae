"""Colours for classes and topics, chosen in Oklab, where distance is how different two colours look."""

from functools import cache

import numpy as np

PALETTE = (
    "#3b6fd4", "#f28e1c", "#2aa14a", "#dc3b3b", "#8e5bd0", "#8a5a3c", "#ec6fc0",
    "#12b3c4", "#b5b81e", "#34479c", "#93b8f2", "#f7c56b", "#86d48f", "#f59a93",
    "#c5aaec", "#c9a088", "#9c1f68", "#0b7470", "#66701a", "#c42fc9",
)  # fmt: skip
MOST_CLASS_COLORS = 60
MISSING = "#d5d1c8"

# Björn Ottosson's matrices: Oklab to the cube roots of cone responses, and those responses to linear sRGB.
_TO_CONES = np.array([[1, 0.396338, 0.215804], [1, -0.105561, -0.063854], [1, -0.089484, -1.291486]])
_TO_LINEAR = np.array(
    [[4.076742, -3.307712, 0.230970], [-1.268438, 2.609757, -0.341319], [-0.004196, -0.703419, 1.707615]]
)
_MOST_SWAPS = 40
_ROUNDS = 64  # topics choose their colours in turns, of which siblings seldom share one


def as_rgb(colors: list[str] | tuple[str, ...]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(color[1:] for color in colors)), np.uint8).reshape(-1, 3)


def as_hex(rgb: np.ndarray) -> list[str]:
    return ["#" + color.tobytes().hex() for color in rgb]


def _oklab_of(rgb: np.ndarray) -> np.ndarray:
    shares = rgb / 255
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    return np.asarray(np.cbrt(linear @ np.linalg.inv(_TO_LINEAR).T) @ np.linalg.inv(_TO_CONES).T)


def _rgb_of(lightness: np.ndarray, chroma: np.ndarray | float, hue: np.ndarray) -> np.ndarray:
    """A colour that a screen lacks loses chroma until it fits."""
    for _ in range(12):
        lab = np.stack([lightness, chroma * np.cos(hue), chroma * np.sin(hue)], axis=-1)
        cones = lab @ _TO_CONES.T
        linear = (cones * cones * cones) @ _TO_LINEAR.T
        chroma = chroma * np.where(((linear < 0) | (linear > 1)).any(axis=-1), 0.93, 1)
    linear = linear.clip(0, 1)
    shares = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.asarray(np.rint(255 * shares), np.uint8)


@cache
def class_colors() -> list[str]:
    """PALETTE, and then each time the colour that is farthest from all before it."""
    lightness, chroma, hue = np.meshgrid(
        np.linspace(0.46, 0.82, 7), [0.1, 0.15, 0.2], np.radians(range(0, 360, 8))
    )
    offered = _rgb_of(lightness.ravel(), chroma.ravel(), hue.ravel())
    places, colors = _oklab_of(offered), list(PALETTE)
    apart = np.linalg.norm(places[:, None] - _oklab_of(as_rgb(PALETTE)), axis=2).min(axis=1)
    while len(colors) < MOST_CLASS_COLORS:
        best = int(apart.argmax())
        colors += as_hex(offered[best : best + 1])
        apart = np.minimum(apart, np.linalg.norm(places - places[best], axis=1))
    return colors


# A topic's tone is a hue, in steps of 3 degrees, and a lightness about that hue's best, in steps of 0.013.
_HUES, _LIGHTEST = 120, 10


@cache
def _tones() -> tuple[np.ndarray, np.ndarray]:
    """Each tone in sRGB and in Oklab. Yellow is lighter than blue, or it would be brown."""
    hue, step = np.meshgrid(
        np.radians(np.arange(_HUES) * 3), np.arange(-_LIGHTEST, _LIGHTEST + 1), indexing="ij"
    )
    rgb = _rgb_of(0.65 + 0.06 * np.cos(hue - np.radians(100)) + 0.013 * step, 0.17, hue).reshape(-1, 3)
    return rgb, _oklab_of(rgb).astype(np.float32)


def _tone(hue: np.ndarray, step: np.ndarray) -> np.ndarray:
    return np.asarray(hue % _HUES * (2 * _LIGHTEST + 1) + step.clip(-_LIGHTEST, _LIGHTEST) + _LIGHTEST)


def tone_colors(tones: np.ndarray) -> np.ndarray:
    return np.asarray(_tones()[0][tones])


def root_tones(closeness: np.ndarray) -> np.ndarray:
    """Hues from all round the wheel, which pairs of topics swap while that makes close topics less alike."""
    n = len(closeness)
    slots = np.arange(n)
    tones = _tone(86 + slots * _HUES // n, (slots % 2 * 6 - 3) * (n > 8))
    others = 1 - np.eye(n)
    for _ in range(_MOST_SWAPS):
        places = _tones()[1][tones]
        likeness = others / (0.01 + ((places[:, None] - places) ** 2).sum(axis=2))
        costs = np.einsum("ik,jk->ij", closeness * others, likeness)  # of topic i with the tone of topic j
        changes = costs - costs.diagonal()[:, None] + closeness * likeness
        changes = changes + changes.T
        pair = np.array(np.unravel_index(changes.argmin(), changes.shape))
        if changes.min() > -1e-6:
            break
        tones[pair] = tones[pair[::-1]]
    return tones


def child_tones(inherited: np.ndarray, beside: np.ndarray, depth: int) -> np.ndarray:
    """Of the tones close to the parent's, the one that is farthest from any neighbour's."""
    reach = max(8 - 2 * depth, 4)
    turns, steps = (
        grid.ravel() for grid in np.meshgrid(*[np.rint(np.linspace(-reach, reach, 5)).astype(int)] * 2)
    )
    hue, step = np.divmod(inherited[:, None], 2 * _LIGHTEST + 1)
    offered = _tone(hue + turns, step - _LIGHTEST + steps)
    places, tones = _tones()[1], inherited.copy()
    for turn in range(2 * _ROUNDS):
        some = slice(turn % _ROUNDS, None, _ROUNDS)
        gaps = places[offered[some]][:, :, None] - places[tones[beside[some]]][:, None]
        best = np.einsum("tonc,tonc->ton", gaps, gaps).min(axis=2, initial=1).argmax(axis=1)
        tones[some] = np.take_along_axis(offered[some], best[:, None], axis=1)[:, 0]
    return tones
