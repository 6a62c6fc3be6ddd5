"""Running a study.

`plan` turns cells into jobs that are keyed by their `provenance`. `resumption` decides which stored
fits still count, `scheduler` splits the missing replications into batches for the `workers`, and
`verification` repeats a sample of the fits. `runner` coordinates them and saves the results.
"""
