# Serves one estimator's or generator's code in one worker. Each line of input names a request's directory.
# The adapter's functions do not see the global environment, where user code can mask anything.
local(envir = new.env(parent = baseenv()), {
  for (script in c("locale", "inputs", "errors", "separation", "status", "models", "sample", "reply")) {
    sys.source(file.path(commandArgs(TRUE), paste0(script, ".R")), environment())
  }
  user_code <- new.env(parent = globalenv())

  set_seed <- function(seed) set.seed(seed, "Mersenne-Twister", "Inversion", "Rejection")

  read_request <- function(directory) {
    connection <- file(file.path(directory, "numbers"), "rb")
    on.exit(close(connection))
    read_numbers <- function(count) {
      values <- readBin(connection, "double", count)
      replace(values, is.nan(values), NA)
    }
    eval(parse(file.path(directory, "call"), encoding = "UTF-8")[[1]])
  }

  handle_request <- function(directory) {
    request <- read_request(directory)
    set_seed(request[["seed"]])
    tracker$is_active <- TRUE
    on.exit(tracker$is_active <- FALSE)
    if (!is.null(request[["code"]])) {
      eval(parse(text = request[["code"]], encoding = "UTF-8"), user_code)
      return(list())
    }
    if (!"data" %in% names(request)) return(draw_sample(request))
    fit <- get(request[["name"]], user_code, mode = "function")
    data <- request[["data"]]
    read_result(do.call(function(...) fit(data, ...), request[["arguments"]]))
  }

  # The connection is open only between requests, so closeAllConnections() cannot close it.
  wait_for_request <- function() {
    connection <- file("stdin", "r")
    on.exit(close(connection))
    readLines(connection, 1, encoding = "UTF-8")
  }

  record_warning <- function(condition) {
    caught_warnings <<- c(caught_warnings, conditionMessage(condition))
    tryInvokeRestart("muffleWarning")
  }

  set_locale()
  install_input_hooks()
  while (length(directory <- wait_for_request())) {
    caught_warnings <- character()
    error <- NULL
    lines <- tryCatch(
      withCallingHandlers(format_fields(handle_request(directory)), warning = record_warning),
      error = function(condition) {
        error <<- conditionMessage(condition)
        character()
      }
    )
    inputs <- collect_inputs()
    metadata <- c(inputs, list(
      .error = error,
      .environment_error = find_environment_error(error, caught_warnings),
      .warning = unique(caught_warnings),
      .end = TRUE
    ))
    # Python reports a reply without its last line as a full disk.
    lines <- c(lines, format_fields(metadata))
    try(writeLines(lines, file.path(directory, "reply"), useBytes = TRUE))
    while (sink.number()) sink()
    cat("\nrecovery: done ", basename(directory), "\n", sep = "")
    flush(stdout())
  }
})
