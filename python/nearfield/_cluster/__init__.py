"""What is in the data: its clusters, duplicates and outliers."""

from nearfield._cluster.duplicates import Duplicates, duplicates
from nearfield._cluster.outliers import outliers

__all__ = ["Duplicates", "duplicates", "outliers"]
