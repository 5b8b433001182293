"""The backward pass, and one file for each method."""
