# A fixed locale: UTF-8 text, sorted by code point as in Python, and English messages.

set_locale <- function() {
  for (name in c("C.UTF-8", "en_US.UTF-8", "UTF-8", ".UTF-8")) {
    if (nzchar(suppressWarnings(Sys.setlocale("LC_CTYPE", name)))) break
  }
  # ICU and child processes take their locale from the variables.
  Sys.unsetenv(grep("^LC_", names(Sys.getenv()), value = TRUE))
  Sys.setenv(LANG = "C", LANGUAGE = "en", LC_CTYPE = name, LC_COLLATE = "C")
  for (category in c("LC_COLLATE", "LC_TIME", "LC_MONETARY", "LC_MESSAGES")) {
    suppressWarnings(Sys.setlocale(category, "C"))
  }
  invisible(bindtextdomain(NULL))
}

describe_locale <- function() {
  encoding <- if (l10n_info()[["UTF-8"]]) "UTF-8" else Sys.getlocale("LC_CTYPE")
  paste0(encoding, ", collation ", Sys.getlocale("LC_COLLATE"))
}
