"""Run folds and bootstrap replicates on a `concurrent.futures.Executor`."""
