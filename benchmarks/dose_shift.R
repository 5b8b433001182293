# Time lmtp on the table that dose_shift.py wrote: Rscript dose_shift.R FILE.csv TIMES SHIFT
# It gets its quickest settings: GLMs, no cross-fitting, and the fewest folds that its ensemble allows.
arguments <- commandArgs(TRUE)
cohort <- read.csv(arguments[1])
times <- seq_len(as.integer(arguments[2]))
shift <- as.numeric(arguments[3])
invisible(loadNamespace("lmtp"))
invisible(loadNamespace("SuperLearner"))
seconds <- system.time(fit <- suppressMessages(lmtp::lmtp_tmle(
  cohort, trt = paste0("a_", times), outcome = "y", baseline = "w", time_vary = as.list(paste0("l_", times)),
  shift = function(data, trt) data[[trt]] + shift, mtp = TRUE, k = 1, folds = 1,
  control = lmtp::lmtp_control(.trim = 1, .learners_outcome_folds = 2, .learners_trt_folds = 2)
)))[["elapsed"]]
cat(seconds, fit$estimate@x, fit$estimate@std_error, "\n")
