"""From the cells of a CSV, Excel or Parquet file to clean, typed columns."""
