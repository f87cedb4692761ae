"""Writes map.html. `document` joins the files of assets/ with the data, which the other modules pack."""

from nearfield._report.page.document import Shown, inline_page, write_page

__all__ = ["Shown", "inline_page", "write_page"]
