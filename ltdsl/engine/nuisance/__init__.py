"""What the estimators are made of: denominators, density ratios, weights and outcome regressions."""
