# Rscript families.R TOOL K STARTS SETS COLUMNS FOLDER: fit each data set in FOLDER/values (doubles,
# rows first). Writes the CPU seconds, then each log-likelihood, to FOLDER/result.
arguments <- commandArgs(trailingOnly = TRUE)
tool <- arguments[1]
numbers <- as.integer(arguments[2:5])
k <- numbers[1]
starts <- numbers[2]
in_folder <- function(name) file.path(arguments[6], name)
suppressMessages(library(tool, character.only = TRUE))

by_flexmix <- function(x) {
  frame <- data.frame(y = x[, 1], x[, -1])
  model <- FLXMRglm(family = "poisson")
  stepFlexmix(y ~ ., data = frame, k = k, nrep = starts, model = model, verbose = FALSE)@logLik
}

by_polca <- function(x) {
  frame <- data.frame(x + 1)
  items <- as.formula(sprintf("cbind(%s) ~ 1", paste(names(frame), collapse = ",")))
  poLCA(items, frame, nclass = k, nrep = starts, verbose = FALSE, calc.se = FALSE)$llik
}

values <- readBin(in_folder("values"), "double", file.size(in_folder("values")) / 8)
rows <- matrix(values, ncol = numbers[4], byrow = TRUE)
datasets <- split.data.frame(rows, rep(seq_len(numbers[3]), each = nrow(rows) / numbers[3]))
fit <- if (tool == "flexmix") by_flexmix else by_polca
set.seed(1)
invisible(fit(datasets[[1]]))
spent <- system.time(heights <- sapply(datasets, fit))
writeBin(c(sum(spent[1:2]), as.numeric(heights)), in_folder("result"))
