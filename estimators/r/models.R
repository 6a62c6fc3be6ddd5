# Conversion of what an R function returns to the arguments of Estimates.

read_result <- function(result) {
  if (inherits(result, "recovery_lmer")) return(read_lmer_components(result$model))
  if (is.list(result) && is.null(oldClass(result))) {
    if (!length(result) || is.null(names(result)) || !all(grepl("^[^.]", names(result)))) {
      stop_unreadable(result, "its elements need names such as values and se")
    }
    return(result)
  }
  if (is.null(result)) stop_unreadable(result, "it is empty")
  if (is.atomic(result)) return(list(values = result))
  read_model(result)
}

stop_unreadable <- function(result, cause) {
  stop(call. = FALSE, sprintf(paste(
    "The R function returned an object of class '%s', which cannot be read: %s. Return a named",
    "vector, a model with coef and vcov methods, or list(values = , se = )."
  ), class(result)[1], cause))
}

# Call a generic from the user's code, where the methods that it defines are visible.
call_generic <- function(name, model) {
  generic <- getExportedValue(if (isS4(model)) "stats4" else "stats", name)
  if (isS4(model) && methods::isGeneric(name)) generic <- methods::getGeneric(name)
  eval(quote(generic(model)), list(generic = generic, model = model), user_code)
}

read_model <- function(model) {
  values <- tryCatch(get_coefficients(model), error = function(condition) {
    stop_unreadable(model, paste("coef() failed with:", conditionMessage(condition)))
  })
  if (!is.numeric(values) || !length(values) || is.null(names(values))) {
    stop_unreadable(model, "coef() does not give a named numeric vector")
  }
  values <- structure(as.double(values), names = names(values))
  diagnosis <- diagnose_model(model, values)
  covariance <- tryCatch(get_covariance(model, names(values)), error = function(condition) {
    # A failed or singular fit often has no covariance, and keeps its status.
    if (is.null(diagnosis)) {
      stop_unreadable(model, paste("vcov() failed with:", conditionMessage(condition)))
    }
  })
  fields <- c(list(values = values), diagnosis)
  if (is.null(covariance)) return(fields)
  variances <- structure(diag(covariance), names = rownames(covariance))
  fields$se <- sqrt(replace(variances, which(variances < 0), NA))
  if (length(variances) > 1) fields$covariance <- covariance
  df <- get_degrees_of_freedom(model)
  if (length(df) && isTRUE(all(df > 0))) fields$df <- df
  fields
}

# Columns of `coefficients` are equations, and names are equation:term as in vcov().
flatten_equations <- function(coefficients) {
  if (is.null(colnames(coefficients)) || !all(nzchar(colnames(coefficients)))) {
    stop("the responses need names, as in cbind(a = log(y1), b = y2)")
  }
  equations <- rep(colnames(coefficients), each = nrow(coefficients))
  structure(c(coefficients), names = paste(equations, rownames(coefficients), sep = ":"))
}

get_coefficients <- function(model) {
  if (inherits(model, c("lme", "merMod"))) return(nlme::fixef(model))
  if (inherits(model, "glmmTMB")) return(get_glmmtmb_coefficients(model))
  if (inherits(model, "lavaan")) { # Parameters that share a label are constrained to be equal.
    values <- lavaan::coef(model)
    return(unclass(values)[!duplicated(names(values))])
  }
  values <- call_generic("coef", model)
  if (inherits(model, "polr")) return(c(values, model$zeta))
  if (inherits(model, "mlm")) return(flatten_equations(values))
  if (inherits(model, "multinom") && is.matrix(values)) return(flatten_equations(t(values)))
  if (inherits(model, "aov")) return(model$coefficients) # coef() omits the aliased ones.
  values
}

get_glmmtmb_coefficients <- function(model) {
  parts <- glmmTMB::fixef(model)
  add_prefix <- function(part) {
    structure(parts[[part]], names = sprintf("%s~%s", part, names(parts[[part]])))
  }
  has_dispersion_model <- !identical(names(parts$disp), "(Intercept)")
  c(parts$cond, add_prefix("zi"), if (has_dispersion_model) add_prefix("disp"))
}

get_covariance <- function(model, parameters) {
  if (inherits(model, "lavaan") && lavaan::lavInspect(model, "options")$se == "none") return(NULL)
  covariance <- as.matrix(
    if (inherits(model, "glmmTMB")) stats::vcov(model, full = TRUE)
    else if (inherits(model, "lavaan")) lavaan::vcov(model)
    else if (inherits(model, "polr")) stats::vcov(add_polr_hessian(model))
    else call_generic("vcov", model)
  )
  labels <- if (is.null(rownames(covariance))) colnames(covariance) else rownames(covariance)
  if (is.null(labels)) {
    if (nrow(covariance) != length(parameters)) stop("it has no names and the wrong size")
    labels <- parameters
  }
  indices <- match(intersect(parameters, labels), labels)
  if (!length(indices)) stop("its names differ from those of coef()")
  covariance <- unclass(covariance)[indices, indices, drop = FALSE]
  structure(covariance, dimnames = list(labels[indices], labels[indices]))
}

# vcov() would refit it in a frame that does not have the data.
add_polr_hessian <- function(model) {
  if (!is.null(model$Hessian)) return(model)
  frame <- stats::model.frame(model)
  design <- stats::model.matrix(model$terms, frame, model$contrasts)
  predictors <- design[, names(model$coefficients), drop = FALSE]
  response <- stats::model.response(frame)
  weights <- stats::model.weights(frame)
  if (is.null(weights)) weights <- rep(1, nrow(frame))
  offsets <- stats::model.offset(frame)
  if (is.null(offsets)) offsets <- numeric(nrow(frame))
  offset <- stats::offset
  formula <- response ~ predictors + offset(offsets)
  if (!ncol(predictors)) formula <- response ~ offset(offsets)
  model$Hessian <- MASS::polr(
    formula, weights = weights, start = c(model$coefficients, model$zeta),
    method = model$method, Hess = TRUE
  )$Hessian
  dimnames(model$Hessian) <- rep(list(names(c(model$coefficients, model$zeta))), 2)
  model
}

# The degrees of freedom of the t tests in the model's summary, or NULL if it has z tests.
get_degrees_of_freedom <- function(model) {
  if (inherits(model, "lmerModLmerTest")) {
    table <- summary(model)$coefficients
    return(structure(table[, "df"], names = rownames(table)))
  }
  if (inherits(model, "lme")) return(model$fixDF$X)
  if (inherits(model, "gls")) return(model$dims$N - model$dims$p)
  if (inherits(model, "glm") && !has_estimated_dispersion(model)) return(NULL)
  if (inherits(model, c("lm", "nls"))) stats::df.residual(model)
}

has_estimated_dispersion <- function(model) {
  if (!is.null(model[["scale.estimated"]])) return(model[["scale.estimated"]])
  if (inherits(model, "svyglm")) return(TRUE)
  if (inherits(model, "negbin") || model$family$family %in% c("binomial", "poisson")) return(FALSE)
  is.null(model$family$dispersion) || is.na(model$family$dispersion)
}

# For Lmer: the fixed effects, and the variance components under MixedModel's names.
read_lmer_components <- function(model) {
  fields <- read_model(model)
  blocks <- lme4::VarCorr(model)
  groups <- names(lme4::getME(model, "cnms"))
  for (index in seq_along(blocks)) {
    block <- blocks[[index]]
    terms <- rownames(block)
    for (i in seq_along(terms)) for (j in seq_len(i)) {
      pair <- sprintf("[%s|%s]", paste(unique(terms[c(j, i)]), collapse = ","), groups[index])
      fields$values[paste0(if (i == j) "var" else "cov", pair)] <- block[i, j]
      if (i != j) fields$values[paste0("corr", pair)] <- attr(block, "correlation")[i, j]
    }
  }
  fields$values["var[residual]"] <- stats::sigma(model)^2
  fields$figures <- c(llf = stats::logLik(model)[1])
  fields
}
