"""The default learner, and the parts of its solver."""
