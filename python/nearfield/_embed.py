"""Turns texts into vectors, with sentence-transformers."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from nearfield._binding.call import Call, describe_device, warn_at_caller
from nearfield._binding.missing import is_missing
from nearfield._binding.progress import reporter

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_BLOCK_TEXTS = 512  # between two reports of progress
_BATCH_TEXTS = {"cpu": 32, "cuda": 256}


def model_name(model: Any) -> str:
    """A name that finds the model again from any working folder."""
    if not find_spec("sentence_transformers"):
        raise RuntimeError("embedding text needs sentence-transformers: pip install 'nearfield[text]'")
    if model is None:
        return DEFAULT_MODEL
    if not isinstance(model, str | Path) or not model:
        raise ValueError(f"model is {model!r:.60}, but must be a name on Hugging Face, or a folder")
    return str(Path(model).resolve()) if Path(model).is_dir() else str(model)


def as_texts(name: str, values: Any) -> list[str]:
    """A missing one is empty. Lone surrogates, which no tokeniser takes, become question marks."""
    texts = [v if isinstance(v, str) or np.ndim(v) or not is_missing(v) else "" for v in values]
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"{name} must hold text to embed, but its row {row:,} is {text!s:.40}")
    return [text if text.isascii() else text.encode(errors="replace").decode() for text in texts]


@lru_cache(1)
def _encoder(model: str, device: str) -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    shows_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        return SentenceTransformer(model, device=device)
    except MemoryError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise OSError(f"the model {model} could not be loaded: {reason:.300}") from error
    finally:
        if shows_bars:
            logging.enable_progress_bar()


@contextmanager
def _encoding(call: Call, model: str) -> Iterator[Any]:
    """Yields the encoder, on the call's first device if torch can use that, and with the call's threads."""
    with reporter(call.verbose).stage("loading the model"):
        import torch

        device = describe_device(call.device.decode())["device"]
        encoder = _encoder(model, device if device != "cpu" and torch.cuda.is_available() else "cpu")
    threads = torch.get_num_threads()
    torch.set_num_threads(call.threads or describe_device("cpu")["processors"])
    try:
        yield encoder
    finally:
        torch.set_num_threads(threads)
        torch.cuda.empty_cache()


def _encoded(
    call: Call, texts: list[str], model: str, are_queries: bool
) -> Generator[np.ndarray, None, None]:
    progress = reporter(call.verbose)
    with _encoding(call, model) as encoder, progress.stage("embedding") as show:
        encode = encoder.encode_query if are_queries else encoder.encode_document
        settings = {"batch_size": _BATCH_TEXTS[encoder.device.type], "show_progress_bar": False}
        done, total = 0, sum(map(len, texts)) + len(texts)
        for start in range(0, len(texts), _BLOCK_TEXTS):
            block = texts[start : start + _BLOCK_TEXTS]
            yield np.asarray(encode(block, **settings), np.float32)
            done += sum(map(len, block)) + len(block)
            show(done / total)


def embed(call: Call, texts: list[str], model: str, are_queries: bool = False) -> np.ndarray:
    """Equal texts are encoded once, and so get equal vectors. Among ranks, only rank 0 needs the texts: it
    encodes them, and sends the vectors to the others."""
    ranks = call.ranks
    is_root = not ranks or ranks.rank == 0

    def shared(value: Any) -> Any:
        return ranks.barrier("embedding", value if is_root else None) if ranks else value

    distinct = sorted(dict.fromkeys(texts if is_root else ()), key=len, reverse=True)  # for least padding
    if is_root and (n_empty := sum(not text.strip() for text in texts)):
        if n_empty == len(texts):
            raise ValueError("there is no text to embed: every row's is empty")
        warn_at_caller(f"{n_empty:,} of {len(texts):,} rows have no text, so they all get the same vector")
    place_of = {text: place for place, text in enumerate(distinct)}
    places = shared(np.fromiter(map(place_of.__getitem__, texts if is_root else ()), np.int64))
    order = np.argsort(places, kind="stable")
    starts = np.searchsorted(places[order], np.arange(0, places.max() + 1, _BLOCK_TEXTS))
    vectors = np.empty((0, 0), np.float32)
    with closing(_encoded(call, distinct, model, are_queries)) as encoded:
        for rows, own in zip(
            np.split(order, starts[1:]), encoded if is_root else [None] * len(starts), strict=True
        ):
            block = shared(own)
            if not vectors.size:
                vectors = np.empty((len(places), block.shape[1]), np.float32)
            vectors[rows] = block[places[rows] % _BLOCK_TEXTS]
    return vectors
