# The files, environment variables and packages that user code depends on. Each is reported once.

tracker <- new.env()
tracker$is_active <- FALSE
tracker$start_directory <- getwd()
tracker$accesses <- list() # This request's first access to each absolute path.
tracker$classified_paths <- new.env() # Paths already reported, or known to be outputs.
tracker$variables <- c("R_LIBS", "R_LIBS_USER", "R_LIBS_SITE", "R_PROFILE_USER", "R_ENVIRON_USER")
tracker$requested_packages <- character()
tracker$missing_packages <- character()
tracker$missing_files <- character()
tracker$reported <- list()

# Every reader in base R opens one of these connections. Compiled readers in packages do not, but
# they test or normalise the path first.
install_input_hooks <- function() {
  for (name in c("file", "gzfile", "bzfile", "xzfile", "zstdfile")) {
    install_hook(name, record_connection, quote(description), quote(open))
  }
  install_hook("unz", record_access, quote(description), "read")
  install_hook("load", record_access, quote(file), "read")
  install_hook("dyn.load", record_access, quote(x), "read")
  install_hook("readRenviron", record_access, quote(path), "read")
  install_hook("file.copy", record_access, quote(from), "read")
  install_hook("file.exists", record_access, quote(c(...)), "probe")
  install_hook("file.info", record_access, quote(c(...)), "probe")
  install_hook("normalizePath", record_access, quote(path), "probe")
  install_hook("system", record_command, quote(command))
  install_hook("system2", record_command, quote(c(command, args)))
  install_hook("find.package", record_packages, quote(package))
  install_hook("Sys.getenv", record_variables, quote(x), quote(sys.call()), quote(parent.frame()))
}

# Make the base function `name` call `hook` first, with arguments evaluated in its own frame.
install_hook <- function(name, hook, ...) {
  original <- get0(name, baseenv())
  if (is.null(original)) return()
  run_hook <- function(...) {
    if (!tracker$is_active) return()
    arguments <- list(...) # Evaluating them can run user code, which must still be tracked.
    tracker$is_active <- FALSE
    on.exit(tracker$is_active <- TRUE)
    do.call(hook, arguments, quote = TRUE)
  }
  body(original) <- call("{", as.call(list(run_hook, ...)), body(original))
  unlockBinding(name, baseenv())
  assign(name, original, baseenv())
  lockBinding(name, baseenv())
}

record_connection <- function(description, mode) {
  if (!is.character(description) || description[1] %in% c("stdin", "clipboard")) return()
  kind <- if (!nzchar(mode)) "probe" else if (grepl("^(r|a\\+)", mode)) "read" else "write"
  record_access(sub("^file://", "", description), kind)
}

# A probe may precede a read or a write. It is a write if the file then changes.
record_access <- function(paths, kind) {
  if (!is.character(paths)) return()
  for (path in path.expand(paths[!is.na(paths) & nzchar(paths) & !grepl("://", paths)])) {
    is_absolute <- grepl("^([/\\\\]|[A-Za-z]:)", path)
    absolute_path <- if (is_absolute) path else file.path(getwd(), sub("^(\\./)+", "", path))
    if (!is.null(tracker$classified_paths[[absolute_path]])) next
    first <- tracker$accesses[[absolute_path]]
    if (is.null(first)) {
      tracker$accesses[[absolute_path]] <- list(
        path = if (identical(getwd(), tracker$start_directory)) path else absolute_path,
        kind = kind,
        signature = get_signature(absolute_path)
      )
    } else if (first$kind == "probe" && identical(first$signature, get_signature(absolute_path))) {
      tracker$accesses[[absolute_path]]$kind <- kind
    }
  }
}

get_signature <- function(path) {
  unlist(file.info(path, extra_cols = FALSE)[c("size", "mtime")], use.names = FALSE)
}

# The program and the files that a command line names.
record_command <- function(command) {
  words <- suppressWarnings(scan(text = as.character(command), what = "", quiet = TRUE))
  record_access(c(unname(Sys.which(words[1])), words[file.exists(words)]), "probe")
}

record_packages <- function(packages) {
  tracker$requested_packages <- union(tracker$requested_packages, as.character(packages))
}

record_variables <- function(variables, call, caller) {
  # lapply() and its relatives call it for user code under another name.
  is_called_by_name <- deparse(call[[1]])[1] %in% c("Sys.getenv", "base::Sys.getenv")
  if (is_called_by_name && isNamespace(topenv(caller))) return()
  if (is.null(variables)) variables <- names(Sys.getenv())
  tracker$variables <- union(tracker$variables, as.character(variables))
}

# Return the members of `values` that no earlier reply had under `key`.
take_unreported <- function(key, values) {
  values <- setdiff(values, tracker$reported[[key]])
  tracker$reported[[key]] <- c(tracker$reported[[key]], values)
  values
}

collect_inputs <- function() {
  namespaces <- take_unreported("namespaces", setdiff(loadedNamespaces(), "base"))
  directories <- vapply(namespaces, getNamespaceInfo, "", "path")
  tracker$package_directories <- c(tracker$package_directories, directories)
  is_base <- vapply(directories, is_base_package, NA)
  values <- vapply(namespaces[!is_base], function(name) unname(getNamespaceVersion(name)), "")
  names(values) <- sprintf("R package %s", namespaces[!is_base])
  values[["R version"]] <- paste(R.version$major, R.version$minor, sep = ".")
  if (length(locale <- take_unreported("locale", describe_locale()))) values[["R locale"]] <- locale
  files <- c(
    unlist(lapply(directories[!is_base], list_package_files), use.names = FALSE),
    unlist(lapply(take_unreported("packages", tracker$requested_packages), list_absent_locations)),
    take_unreported("startup", list_startup_files()),
    collect_files()
  )
  list(.input = values, .file = files, .variable = take_unreported("variables", tracker$variables))
}

is_base_package <- function(directory) {
  description <- file.path(directory, "DESCRIPTION")
  file.exists(description) && identical(read.dcf(description, "Priority")[[1]], "base")
}

list_package_files <- function(directory) c(
  file.path(directory, "DESCRIPTION"),
  list.files(file.path(directory, c("R", "data")), "\\.rdb$", full.names = TRUE),
  list.files(file.path(directory, "libs"), full.names = TRUE, recursive = TRUE)
)

# Installing `package` at one of these locations would change what R loads.
list_absent_locations <- function(package) {
  descriptions <- file.path(.libPaths(), package, "DESCRIPTION")
  is_absent <- cumsum(file.exists(descriptions)) == 0
  if (all(is_absent) && !isNamespaceLoaded(package)) {
    tracker$missing_packages <- c(tracker$missing_packages, package)
  }
  descriptions[is_absent]
}

list_startup_files <- function() {
  custom <- Sys.getenv(c("R_PROFILE_USER", "R_ENVIRON_USER"), names = FALSE)
  path.expand(c(".Rprofile", ".Renviron", "~/.Rprofile", "~/.Renviron", custom[nzchar(custom)]))
}

collect_files <- function() {
  accesses <- tracker$accesses
  tracker$accesses <- list()
  if (!length(accesses)) return(character())
  ignored_directories <- c(
    R.home(), tempdir(), "/dev", "/proc", "/sys", tracker$package_directories,
    outer(.libPaths(), tracker$requested_packages, file.path)
  )
  prefixes <- paste0(c(ignored_directories, normalizePath(ignored_directories, "/", FALSE)), "/")
  files <- character()
  for (path in names(accesses)) {
    access <- accesses[[path]]
    tracker$classified_paths[[path]] <- TRUE
    if (access$kind == "write" || any(startsWith(paste0(path, "/"), prefixes))) next
    if (access$kind == "probe" && !identical(access$signature, get_signature(path))) next
    if (dir.exists(path)) next
    if (!file.exists(path)) tracker$missing_files <- c(tracker$missing_files, basename(path))
    files <- c(files, access$path)
  }
  files
}
