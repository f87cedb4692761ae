"""Writes a map's picture, page and table, all at the same time."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from nearfield._binding.progress import Reporter
from nearfield._report.data import MapData


def import_writers() -> None:
    """This takes most of a second, which a thread can spend while the map is computed. It also takes 100 MB,
    so it waits for a graph that is found on the CPU, which is the peak of memory and leaves no core idle."""
    for name in ("picture", "page", "regions", "table"):
        import_module(f"nearfield._report.{name}")


@contextmanager
def drawing(
    folder: Path, data: MapData, table: Mapping[str, Any] | None, reporter: Reporter, n_jobs: int | None
) -> Iterator[Future[Any]]:
    """Other threads write these files, while the block writes the other results. Yields what the page will
    have shown."""
    from nearfield._report.page import write_page
    from nearfield._report.picture import write_picture

    with ExitStack() as stack:
        if table:
            from nearfield._report.table import TableWriter

            writer = stack.enter_context(TableWriter(folder / "map.parquet", table, len(data.layout)))
        with reporter.stage("drawing") as progress:
            _ = data.regions  # once, for both
            page = stack.enter_context(ThreadPoolExecutor(1)).submit(
                write_page, folder / "map.html", data, n_jobs
            )
            write_picture(folder / "map.png", data, progress)
        with reporter.stage("writing"):
            yield page
            page.result()
        if table:
            with reporter.stage("table") as progress:
                writer.finish(progress)
