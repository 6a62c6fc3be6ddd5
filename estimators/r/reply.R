# The reply has a line for each value: field, column name, row name and text, separated by tabs.

format_fields <- function(fields) {
  as.character(unlist(Map(format_field, names(fields), fields), use.names = FALSE))
}

format_field <- function(field, value) {
  columns <- ""
  if (field %in% c("probabilities", "covariance") && !is.null(value)) {
    value <- as.matrix(value)
    columns <- if (is.null(colnames(value))) seq_len(ncol(value)) else colnames(value)
    columns <- rep(format_text(columns), each = nrow(value))
    value <- structure(c(value), names = rep(rownames(value), ncol(value)))
  }
  if (is.list(value)) value <- unlist(value)
  labels <- if (is.null(names(value))) "" else format_text(names(value))
  is_number <- is.numeric(value) || is.logical(value)
  text <- if (is_number) sprintf("%.17g", as.double(value)) else format_text(value)
  if (length(value)) paste(field, columns, labels, text, sep = "\t")
}

format_text <- function(text) {
  gsub("[\t\r\n]+", " ", iconv(enc2utf8(as.character(text)), "UTF-8", "UTF-8", sub = "byte"))
}
