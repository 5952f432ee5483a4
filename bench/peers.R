# Rscript peers.R TOOL MODEL MAX_K COLUMNS FOLDER: select for each data set in FOLDER, which holds
# "lengths" and "values" (rows first) as doubles. Writes the seconds, then k and the log-likelihoods
# of each data set, to FOLDER/result.
arguments <- commandArgs(trailingOnly = TRUE)
tool <- arguments[1]
model <- arguments[2]
orders <- seq_len(as.integer(arguments[3]))
columns <- as.integer(arguments[4])
in_folder <- function(name) file.path(arguments[5], name)
doubles <- function(name) readBin(in_folder(name), "double", file.size(in_folder(name)) / 8)
suppressMessages(library(tool, character.only = TRUE))

by_mclust <- function(x) {
  if (model == "all") {
    fit <- Mclust(x, G = orders, verbose = FALSE)
    return(c(fit$G, -apply(fit$BIC, 1, max, na.rm = TRUE)))
  }
  fit <- try(Mclust(drop(x), G = orders, modelNames = model, verbose = FALSE), silent = TRUE)
  if (!inherits(fit, "Mclust")) return(c(0, rep(NaN, length(orders))))
  sizes <- sapply(orders, function(k) nMclustParams(model, columns, k))
  c(fit$G, (fit$BIC[, 1] + sizes * log(nrow(x))) / 2)
}

by_flexmix <- function(x) {
  frame <- data.frame(y = x[, 1], x[, -1])
  fits <- stepFlexmix(y ~ ., data = frame, k = orders, verbose = FALSE, drop = FALSE)
  c(getModel(fits, "BIC")@k, logLik(fits)[as.character(orders)])
}

lengths <- doubles("lengths")
values <- matrix(doubles("values"), ncol = columns, byrow = TRUE)
last <- cumsum(lengths)
datasets <- lapply(seq_along(last), function(i) values[(last[i] - lengths[i] + 1):last[i], , drop = FALSE])
select <- if (tool == "mclust") by_mclust else by_flexmix
set.seed(1)
if (lengths[1] <= 1000) invisible(select(datasets[[1]]))
started <- Sys.time()
rows <- sapply(datasets, select)
writeBin(c(as.numeric(Sys.time() - started, units = "secs"), as.numeric(rows)), in_folder("result"))
