# A generator's call, and its data as the JSON that decoding.py reads.

draw_sample <- function(request) {
  call_function <- function(name) {
    do.call(get(name, user_code, mode = "function"), request[["arguments"]])
  }
  data <- call_function(request[["name"]])
  truth <- NULL
  if (is.list(data) && !is.data.frame(data) && setequal(names(data), c("data", "truth"))) {
    truth <- unlist(data$truth)
    data <- data$data
  }
  if (!is.null(request[["truth"]])) truth <- c(truth, unlist(call_function(request[["truth"]])))
  if (is.null(data)) stop(call. = FALSE, "The R function returned NULL, and must return data.")
  list(data = format_json(data), truth = truth)
}

format_json <- function(value) {
  if (is.null(value)) return("null")
  if (inherits(value, c("Date", "POSIXt"))) value <- as.character(value)
  if (!is.list(value) && !typeof(value) %in% c("logical", "integer", "double", "character")) {
    stop(call. = FALSE, sprintf(paste(
      "The data contain an object of class '%s', which cannot be passed to the estimators.",
      "Return vectors, factors, matrices, data frames, or lists of them."
    ), class(value)[1]))
  }
  type <- if (is.data.frame(value)) "table" else if (is.factor(value)) "factor" else typeof(value)
  is_array <- is.array(value) && !is.list(value)
  fields <- c(
    type = quote_json(type),
    values = join_json(format_items(value)),
    names = format_names(if (is_array) colnames(value) else names(value)),
    rows = format_names(if (is_array) rownames(value) else if (type == "table") get_row_names(value)),
    shape = if (is_array) join_json(dim(value)) else "null",
    levels = format_names(levels(value)),
    ordered = tolower(is.ordered(value))
  )
  paste0("{", paste0('"', names(fields), '":', fields, collapse = ","), "}")
}

format_items <- function(value) {
  if (is.list(value)) return(vapply(unclass(value), format_json, ""))
  if (is.character(value)) return(quote_json(value))
  numbers <- as.double(unclass(value))
  text <- sub("Inf", "Infinity", sprintf("%.17g", numbers), fixed = TRUE)
  replace(text, is.na(numbers), "NaN")
}

get_row_names <- function(table) if (is.character(attr(table, "row.names"))) row.names(table)

format_names <- function(names) if (is.null(names)) "null" else join_json(quote_json(names))

join_json <- function(items) paste0("[", paste(items, collapse = ","), "]")

quote_json <- function(text) {
  escaped <- gsub('(["\\\\])', "\\\\\\1", enc2utf8(as.vector(text)))
  for (code in c(9, 10, 13)) {
    escaped <- gsub(intToUtf8(code), sprintf("\\u%04x", code), escaped, fixed = TRUE)
  }
  replace(sprintf('"%s"', escaped), is.na(text), "null")
}
