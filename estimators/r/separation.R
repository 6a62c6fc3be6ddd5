# Exact tests of whether a regression's maximum likelihood estimate is unique and finite.
#
# A constraint matrix A has a row a for each term of the log-likelihood that does not decrease along
# a direction b when a'b >= 0. The data are separated if some b has A b >= 0 and A b != 0.

is_rank_deficient <- function(design) qr(design)$rank < ncol(design)

# By Stiemke's lemma there is no such b exactly if A'w = 0 for some w >= 1. With orthonormal
# columns, the minimum of |A'w| is 0 or at least 1. Lawson and Hanson's active-set method finds it.
is_separated <- function(constraints) {
  if (!length(constraints)) return(FALSE)
  decomposition <- qr(constraints, tol = 1e-10)
  basis <- qr.Q(decomposition)[, seq_len(decomposition$rank), drop = FALSE]
  target <- residual <- -colSums(basis)
  active <- integer()
  weights <- numeric()
  for (iteration in seq_len(3 * nrow(basis))) {
    if (sum(residual^2) < 0.25) return(FALSE)
    gradient <- replace(drop(basis %*% residual), active, 0)
    if (max(gradient) < 1e-10 * sqrt(sum(residual^2))) break
    active <- c(active, which.max(gradient))
    weights <- c(weights, 0)
    repeat {
      solution <- qr.coef(qr(t(basis[active, , drop = FALSE]), tol = 1e-14), target)
      solution[is.na(solution)] <- 0
      if (all(solution > 0)) break
      steps <- ifelse(solution > 0, Inf, weights / pmax(weights - solution, 1e-300))
      weights <- (weights + min(steps) * (solution - weights))[-which.min(steps)]
      active <- active[-which.min(steps)]
    }
    if (any(solution > 1e10)) return(TRUE) # Only round-off is left to reduce the residual.
    weights <- solution
    residual <- target - drop(weights %*% basis[active, , drop = FALSE])
  }
  sum(residual^2) >= 0.25
}

# `response` is a proportion for a binomial family. Return NULL if separation cannot occur.
build_glm_constraints <- function(design, response, family) {
  select_rows <- function(rows) design[rows, , drop = FALSE]
  has_cdf_link <- family$link %in% c("logit", "probit", "cloglog", "cauchit")
  if (grepl("binomial$", family$family) && has_cdf_link) {
    rbind(select_rows(response > 0), -select_rows(response < 1))
  } else if (family$link == "log" && family$family != "gaussian") {
    min_count <- if (startsWith(family$family, "truncated")) 1 else 0
    rbind(select_rows(response > min_count), -design)
  }
}

# `counts` has a column for each category. Each observed category is compared with every other.
build_multinomial_constraints <- function(design, counts) {
  indicators <- diag(ncol(counts))[, -1, drop = FALSE]
  pairs <- which(diag(ncol(counts)) == 0, arr.ind = TRUE)
  do.call(rbind, Map(function(observed, other) {
    contrast <- indicators[observed, ] - indicators[other, ]
    kronecker(t(contrast), design[counts[, observed] > 0, , drop = FALSE])
  }, pairs[, 1], pairs[, 2]))
}

# Each row's linear predictor lies between its category's two thresholds.
build_ordinal_constraints <- function(design, response) {
  codes <- as.integer(response)
  thresholds <- diag(nlevels(response))[, -nlevels(response), drop = FALSE]
  upper <- cbind(-design, thresholds[codes, , drop = FALSE])
  lower <- cbind(design, -thresholds[pmax(codes - 1, 1), , drop = FALSE])
  rbind(upper[codes < nlevels(response), , drop = FALSE], lower[codes > 1, , drop = FALSE])
}
