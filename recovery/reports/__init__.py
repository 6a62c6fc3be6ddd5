"""The outputs of a run: terminal tables, the HTML report, and exported figures and tables."""
