"""From influence curves to standard errors, intervals and bands; and the bootstrap."""
