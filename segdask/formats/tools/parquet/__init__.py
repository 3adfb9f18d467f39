"""Parquet files that hold the images themselves, laid out as Hugging Face's `datasets` has them.

PyArrow comes with the extra `tables`. It is imported only when a file is opened or written.
"""

from segdask.formats.tools.parquet.parquet_reader import (
    ParquetReader,
    holds_images,
    list_tables,
    opened,
)
from segdask.formats.tools.parquet.parquet_writer import Parquet

__all__ = ["Parquet", "ParquetReader", "holds_images", "list_tables", "opened"]
