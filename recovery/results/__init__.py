"""`Results`: the stored fits of one run as tables, and their summaries."""
