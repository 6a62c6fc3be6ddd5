# Writes contrasts.rds: factors with contrasts, a date, and an outcome.
set.seed(1)
arm <- factor(rep(c("low", "ctl", "high"), 4), c("ctl", "low", "high"))
data <- data.frame(y = round(rnorm(12), 2), plain = arm, sum = arm, named = arm, custom = arm)
contrasts(data$sum) <- contr.sum(3)
contrasts(data$named) <- "contr.helmert"
contrasts(data$custom, how.many = 1) <- cbind(dose = c(0, 1, 4))
data$ordinal <- ordered(arm)
contrasts(data$ordinal) <- contr.poly(3)
data$date <- as.Date("2021-03-01") + (1:12)^2
saveRDS(data, "contrasts.rds")
for (name in names(data)[-1]) print(coef(lm(reformulate(name, "y"), data)), digits = 8)
