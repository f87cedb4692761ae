"""What is in the data: its clusters, duplicates and outliers."""

from nearfield._cluster.communities import Communities, leiden
from nearfield._cluster.duplicates import Duplicates, duplicates
from nearfield._cluster.layers import Topics, topics
from nearfield._cluster.outliers import outliers

__all__ = ["Communities", "Duplicates", "Topics", "duplicates", "leiden", "outliers", "topics"]
