"""The files that a map's vectors came from. Its folder names them, and so need not hold a copy."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nearfield._io.readers import read


@dataclass(frozen=True)
class Source:
    files: list[Path]  # absolute
    options: dict[str, Any]  # of `read`

    def record(self, folder: Path) -> dict[str, Any]:
        """With two paths for each file, so that the folder may be moved alone or along with them."""
        relative = [os.path.relpath(file, folder.resolve()) for file in self.files]
        return {"files": list(map(str, self.files)), "relative": relative, "options": self.options}

    @classmethod
    def of_record(cls, record: dict[str, Any], folder: Path) -> "Source":
        beside = [(folder / file).resolve() for file in record["relative"]]
        files = beside if all(map(Path.exists, beside)) else list(map(Path, record["files"]))
        return cls(files, record["options"])

    def read(self) -> Any:
        for file in self.files:
            if not file.exists():
                raise FileNotFoundError(
                    f"placing rows needs the map's vectors, but {file} is gone: put it back, or pass them "
                    "as `data`"
                )
        return read(self.files, **self.options).vectors
