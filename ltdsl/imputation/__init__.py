"""Multiple imputation of covariates by chained equations, and Rubin's rules."""
