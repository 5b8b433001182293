"""Denominators, the backward pass, targeting and inference, on arrays. It knows no Polars."""
