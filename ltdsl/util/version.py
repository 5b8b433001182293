"""Apart from the package's front, which no stage may import."""

__version__ = "0.1.0"
