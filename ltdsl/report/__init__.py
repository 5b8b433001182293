"""Showing studies and results to people."""
