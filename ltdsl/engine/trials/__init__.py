"""Sequences of nested trials, from the person-periods alone."""
