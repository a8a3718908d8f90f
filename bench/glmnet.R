# Times glmnet on the data that glmnet.py has written to a folder, and writes its results there.
suppressMessages(library(glmnet))
setwd(commandArgs(trailingOnly = TRUE))
read <- function(name) readBin(name, "double", file.size(name) / 8)
shape <- read("shape")
x <- if (file.exists("indptr")) {
  sparseMatrix(i = read("indices"), p = read("indptr"), x = read("data"), dims = shape, index1 = FALSE)
} else {
  matrix(read("data"), shape[1])
}
y <- factor(read("y"))
lambda <- 1 / (shape[1] * read("Cs"))
family <- if (nlevels(y) == 2) "binomial" else "multinomial"
times <- c()
while (length(times) < 1 || sum(times) < 1) {
  began <- Sys.time()
  fit <- suppressWarnings(glmnet(x, y, family, alpha = read("l1_ratio"), lambda = lambda, standardize = FALSE))
  times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}
last <- coef(fit, s = min(fit$lambda))
if (is.list(last)) last <- do.call(cbind, last)
writeBin(c(min(times), length(fit$lambda), as.vector(as.matrix(last))), "result")
