# The status of a fitted model. Each diagnose_* function returns NULL for a regular fit.

NOT_CONVERGED <- list(status = "not_converged", message = "The R fit did not converge.")
SEPARATED <- list(
  status = "not_converged",
  message = "The data show separation, so some coefficient has no finite estimate."
)
RANK_DEFICIENT <- list(status = "not_converged", message = paste(
  "The design matrix is rank-deficient, so the coefficients are not identified.",
  "Remove collinear terms and empty levels."
))
SINGULAR <- list(status = "boundary", message = "The covariance of the random effects is singular.")

# A variance below this proportion of the residual variance is 0.
SINGULARITY_TOLERANCE <- 1e-5
# The largest distance to the maximum, in standard errors, of a fit without a convergence flag.
DISTANCE_TOLERANCE <- 1e-2

diagnose_model <- function(model, values) {
  if (inherits(model, c("lm", "coxph", "survreg", "clm")) && anyNA(values)) return(RANK_DEFICIENT)
  if (inherits(model, "merMod")) return(diagnose_lme4(model))
  if (inherits(model, "lavaan")) return(diagnose_lavaan(model))
  if (inherits(model, "mle")) return(if (model@details$convergence != 0) NOT_CONVERGED)
  if (!is.list(model)) return(NULL)
  if (inherits(model, "glmmTMB")) return(diagnose_glmmtmb(model))
  if (inherits(model, "multinom")) return(diagnose_multinom(model))
  if (inherits(model, "polr")) return(diagnose_polr(model))
  if (inherits(model, c("coxph", "survreg"))) return(diagnose_survival(model))
  if (inherits(model, "lme")) return(diagnose_lme(model))
  separation <- if (inherits(model, "glm")) diagnose_glm(model)
  if (is.null(separation)) diagnose_flags(model) else separation
}

diagnose_flags <- function(model) {
  has_failed <- isFALSE(model[["converged"]]) ||
    (inherits(model, "nls") && isFALSE(model$convInfo$isConv)) ||
    (inherits(model, "Arima") && model$code != 0) ||
    (inherits(model, "clm") && any(model$convergence$code < 0 | model$convergence$code == 1)) ||
    (inherits(model, "clmm") && model$optRes$convergence != 0) ||
    (inherits(model, "negbin") && identical(model$th.warn, "alternation limit reached"))
  if (has_failed) return(NOT_CONVERGED)
  if (inherits(model, "clmm") && any(unlist(lapply(model$ST, diag))^2 < SINGULARITY_TOLERANCE)) {
    return(SINGULAR)
  }
  if (inherits(model, "negbin") && !is.null(model$th.warn)) {
    return(list(status = "boundary", message = "The dispersion 1 / theta tends to 0."))
  }
  if (inherits(model, "glm") && isTRUE(model$boundary)) {
    list(status = "boundary", message = "The fitted means are at the limit of their range.")
  }
}

# Some models rebuild their design from the call's data, which may no longer exist.
get_design <- function(model) {
  tryCatch(suppressWarnings(stats::model.matrix(model)), error = function(condition) NULL)
}

diagnose_separation <- function(design, response, weights, family) {
  rows <- if (is.null(weights)) TRUE else weights > 0
  design <- as.matrix(design)[rows, , drop = FALSE]
  constraints <- build_glm_constraints(design, response[rows], family)
  if (is_separated(constraints)) SEPARATED
}

diagnose_glm <- function(model) {
  # Bias-reduced and Bayesian subclasses have finite estimates under separation.
  is_maximum_likelihood <- class(model)[1] %in% c("negbin", "gam", "bam", "svyglm") ||
    (identical(model$method, "glm.fit") && !inherits(model, "bayesglm"))
  if (!is_maximum_likelihood || !length(model$coefficients)) return(NULL)
  design <- get_design(model)
  if (is.null(design)) return(diagnose_warnings())
  if (!is.null(model$nsdf)) { # mgcv penalises the remaining columns.
    if (!is.null(model$paraPen)) return(NULL)
    design <- design[, seq_len(model$nsdf), drop = FALSE]
    if (is_rank_deficient(design)) return(RANK_DEFICIENT)
  }
  response <- model[["y"]]
  if (is.null(response)) {
    derivative <- model$family$mu.eta(model$linear.predictors)
    response <- round(model$fitted.values + model$residuals * derivative, 8)
  }
  diagnose_separation(design, response, model$prior.weights, model$family)
}

diagnose_lme4 <- function(model) {
  design <- lme4::getME(model, "X")
  if (length(attr(design, "col.dropped"))) return(RANK_DEFICIENT)
  if (lme4::isGLMM(model)) {
    response <- lme4::getME(model, "y")
    separation <- diagnose_separation(design, response, model@resp$weights, stats::family(model))
    if (!is.null(separation)) return(separation)
  }
  convergence <- model@optinfo$conv
  messages <- unlist(convergence$lme4$messages)
  has_failed_check <- any(grepl("failed to converge|unable to evaluate|singular:", messages))
  if (convergence$opt != 0 || has_failed_check) return(NOT_CONVERGED)
  if (lme4::isSingular(model)) SINGULAR
}

# `covariance` is relative to the residual variance. Slopes are scaled by their columns in `data`.
is_singular <- function(covariance, data) {
  scales <- vapply(rownames(covariance), function(name) {
    if (is.numeric(data[[name]])) sqrt(mean(data[[name]]^2, na.rm = TRUE)) else 1
  }, 0)
  scaled <- covariance[, , drop = FALSE] * outer(scales, scales)
  !all(is.finite(scaled)) || min(eigen(scaled, TRUE, TRUE)$values) < SINGULARITY_TOLERANCE
}

diagnose_lme <- function(model) {
  if (has_convergence_warning()) return(NOT_CONVERGED) # With lmeControl(returnObject = TRUE).
  blocks <- nlme::pdMatrix(model$modelStruct$reStruct)
  if (any(vapply(blocks, is_singular, NA, model[["data"]]))) SINGULAR
}

diagnose_glmmtmb <- function(model) {
  if (anyNA(unlist(glmmTMB::fixef(model)))) return(RANK_DEFICIENT)
  family <- stats::family(model)
  data <- model$obj$env$data
  design <- glmmTMB::getME(model, "X")
  if (!length(model$modelInfo$priors) && is.null(model$modelInfo$map$beta)) {
    if (is_rank_deficient(as.matrix(design))) return(RANK_DEFICIENT)
    response <- if (length(data$size)) data$yobs / pmax(data$size, 1) else data$yobs
    weights <- if (length(data$size)) data$weights * data$size else data$weights
    separation <- diagnose_separation(design, response, weights, family)
    if (!is.null(separation)) return(separation)
  }
  if (model$fit$convergence != 0) return(NOT_CONVERGED)
  variance <- if (family$family == "gaussian") stats::sigma(model)^2 else 1
  if (is.na(variance) || variance < 1e-7) variance <- stats::var(data$yobs)
  for (block in unlist(unclass(glmmTMB::VarCorr(model)), recursive = FALSE)) {
    is_reduced_rank <- identical(names(attr(block, "blockCode")), "rr")
    if (!is_reduced_rank && is_singular(block / variance, model$frame)) return(SINGULAR)
  }
  if (isFALSE(model$sdr$pdHess)) NOT_CONVERGED
}

diagnose_multinom <- function(model) {
  if (all(model$decay == 0)) {
    if (model$rank < length(model$vcoefnames)) return(RANK_DEFICIENT)
    counts <- round(model$fitted.values + model$residuals, 8)
    if (ncol(counts) == 1) counts <- cbind(1 - counts, counts)
    counts <- counts * c(model$weights)
    design <- get_design(model)
    constraints <- if (NROW(design) == nrow(counts)) build_multinomial_constraints(design, counts)
    if (is_separated(constraints)) return(SEPARATED)
  }
  if (model$convergence != 0) NOT_CONVERGED
}

diagnose_polr <- function(model) {
  frame <- stats::model.frame(model)
  weights <- stats::model.weights(frame)
  rows <- if (is.null(weights)) TRUE else weights > 0
  design <- stats::model.matrix(model$terms, frame, model$contrasts)[rows, , drop = FALSE]
  if (is_rank_deficient(design)) return(RANK_DEFICIENT)
  response <- stats::model.response(frame)[rows]
  predictors <- design[, names(model$coefficients), drop = FALSE]
  if (any(table(response) == 0) || is_separated(build_ordinal_constraints(predictors, response))) {
    return(SEPARATED)
  }
  if (model$convergence != 0) NOT_CONVERGED
}

# survival stores no convergence flag.
diagnose_survival <- function(model) {
  if (!length(model$coefficients)) return(NULL)
  is_penalised <- inherits(model, c("coxph.penal", "survreg.penal", "coxphms"))
  design <- if (!is_penalised) get_design(model)
  if (NROW(design) != length(model$linear.predictors)) return(diagnose_warnings())
  columns <- seq_len(ncol(design))
  covariance <- if (is.null(model$naive.var)) model$var else model$naive.var
  covariance <- covariance[columns, columns, drop = FALSE]
  centred <- sweep(design, 2, colMeans(design))
  # Under a monotone likelihood the iterations end where it is flat in some log hazard ratio.
  scale <- if (inherits(model, "survreg")) max(model$scale) else 1
  if (max(rowSums(centred %*% covariance * centred)) > (100 * scale)^2) return(SEPARATED)
  if (inherits(model, "survreg") || model$method == "exact") return(diagnose_warnings())
  weights <- if (is.null(model$weights)) 1 else model$weights
  score <- colSums(centred * weights * model$residuals)
  step <- drop(covariance %*% score)
  if (!(sum(score * step) < DISTANCE_TOLERANCE^2 && max(abs(centred %*% step)) < 0.1)) NOT_CONVERGED
}

# Warnings are the last resort: user code can suppress them, or fit other models too.
has_convergence_warning <- function() {
  pattern <- paste0(
    "not converge|convergence (error|problem)|Ran out of iterations|",
    "may be infinite|numerically 0 or 1"
  )
  any(grepl(pattern, caught_warnings))
}

diagnose_warnings <- function() if (has_convergence_warning()) NOT_CONVERGED

diagnose_lavaan <- function(model) {
  if (!lavaan::lavInspect(model, "converged")) return(NOT_CONVERGED)
  if (lavaan::lavInspect(model, "options")$se != "none" && !is_lavaan_identified(model)) {
    return(list(status = "not_converged", message = "The lavaan model is not identified."))
  }
  if (!suppressWarnings(lavaan::lavInspect(model, "post.check"))) {
    list(status = "boundary", message = "A variance or covariance is out of its range.")
  }
}

is_lavaan_identified <- function(model) {
  if (is.null(model@vcov$vcov)) return(FALSE)
  # The Jacobian of the implied moments, with that of the constraints, needs full column rank.
  jacobian <- do.call(rbind, lavaan::lavTech(model, "delta"))
  constraints <- model@Model@con.jac
  if (length(constraints)) jacobian <- rbind(jacobian, constraints)
  qr(jacobian, tol = 1e-10)$rank == ncol(jacobian)
}
