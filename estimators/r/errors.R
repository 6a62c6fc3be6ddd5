# Which failures are the environment's: a missing package or file, or no memory or disk space.

FULL_DISK_PATTERN <- "No space left on device|Disk quota exceeded"
ENVIRONMENT_ERROR_PATTERN <- paste(
  FULL_DISK_PATTERN, "error writing to connection",
  "there is no package called", "package or namespace load failed", "unable to load shared object",
  "package .* required by .* could not be found", "package .* could not be loaded",
  "No such file or directory", "cannot change working directory", "error in running command",
  "(cannot|could not|failed to|unable to) allocate", "memory exhausted", "vector memory limit",
  "std::bad_alloc",
  sep = "|"
)

# Return R's message if the environment caused `error`, which is NULL after a successful call.
find_environment_error <- function(error, warnings) {
  # A failed write is often only a warning, when the connection is closed.
  full_disk <- grep(FULL_DISK_PATTERN, warnings, value = TRUE)
  if (length(full_disk)) return(paste(c(error, full_disk[1]), collapse = ": "))
  if (is.null(error)) return(NULL)
  if (grepl(ENVIRONMENT_ERROR_PATTERN, error, ignore.case = TRUE)) return(error)
  if (grepl("cannot open (the )?connection", error)) { # The reason is in the last warning.
    return(paste(c(error, warnings[length(warnings)]), collapse = ": "))
  }
  is_mentioned <- function(names) any(vapply(names, grepl, NA, error, fixed = TRUE))
  if (is_mentioned(tracker$missing_files) && grepl("exist|not found|open|missing", error)) {
    return(error)
  }
  # After require() or requireNamespace() returned FALSE.
  packages <- tracker$missing_packages
  if (length(packages) && (grepl("could not find function", error) || is_mentioned(packages))) {
    return(sprintf("%s (R packages that are not installed: %s)", error, toString(packages)))
  }
  NULL
}
