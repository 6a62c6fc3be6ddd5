"""The store: a manifest for each run, and Parquet files of finished fits."""
