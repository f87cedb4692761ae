"""Turns texts into vectors, with sentence-transformers."""

from collections.abc import Generator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nearfield._binding import abi
from nearfield._binding.call import Call, describe_device, warn_at_caller
from nearfield._binding.missing import is_missing
from nearfield._binding.progress import reporter

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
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
def _workers(count: int) -> Iterator[Executor]:
    """Each encodes a batch on one thread. torch's own threads would make the bits depend on their number."""
    import torch

    threads = torch.get_num_threads()
    workers = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield workers
    finally:
        workers.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
        torch.cuda.empty_cache()


def _encoded(
    call: Call, texts: list[str], model: str, are_queries: bool
) -> Generator[np.ndarray, None, None]:
    """A batch at a time, on the call's first device if torch can use that."""
    progress = reporter(call.verbose)
    with progress.stage("loading the model"):
        import torch

        device = describe_device(call.device.decode())["device"]
        encoder = _encoder(model, device if device != "cpu" and torch.cuda.is_available() else "cpu")
    kind, encode = encoder.device.type, encoder.encode_query if are_queries else encoder.encode_document
    size = _BATCH_TEXTS[kind]
    encode = partial(encode, batch_size=size, show_progress_bar=False)
    batches = [texts[start : start + size] for start in range(0, len(texts), size)]
    work = np.cumsum([sum(map(len, batch)) + len(batch) for batch in batches])
    threads = (call.threads or abi.usable_cores()) if kind == "cpu" else 1
    with _workers(threads) as workers, progress.stage("embedding") as show:
        first = workers.submit(encode, batches[0]).result()  # alone, as it sets the tokeniser up
        for done, vectors in zip(work, chain([first], workers.map(encode, batches[1:])), strict=True):
            yield np.asarray(vectors, np.float32)
            show(done / work[-1])


def embed(call: Call, texts: list[str], model: str, are_queries: bool = False) -> np.ndarray:
    """Equal texts are encoded once, and so get equal vectors. Among ranks, only rank 0 needs the texts: it
    encodes them, and sends the vectors to the others."""
    ranks = call.ranks
    is_root = not ranks or ranks.rank == 0

    def shared(value: Any) -> Any:
        return ranks.barrier("embedding", value) if ranks else value

    distinct = sorted(dict.fromkeys(texts if is_root else ()), key=len, reverse=True)  # for least padding
    if is_root and (n_empty := sum(not text.strip() for text in texts)):
        if n_empty == len(texts):
            raise ValueError("there is no text to embed: every row's is empty")
        warn_at_caller(f"{n_empty:,} of {len(texts):,} rows have no text, so they all get the same vector")
    place_of = {text: place for place, text in enumerate(distinct)}
    places = shared(np.fromiter(map(place_of.__getitem__, texts if is_root else ()), np.int64))
    order = np.argsort(places, kind="stable")
    starts = np.searchsorted(places[order], np.arange(places.max() + 2))
    vectors, done = np.empty((0, 0), np.float32), 0
    with closing(_encoded(call, distinct, model, are_queries)) as batches:
        while (batch := shared(next(batches, None) if is_root else None)) is not None:
            if not done:
                vectors = np.empty((len(places), batch.shape[1]), np.float32)
            rows = order[starts[done] : starts[done + len(batch)]]
            vectors[rows] = batch[places[rows] - done]
            done += len(batch)
    return vectors
