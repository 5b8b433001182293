"""Marginal structural models: across a family of regimes, or of the observed history."""
