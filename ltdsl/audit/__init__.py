"""Hold the data against the declared timeline."""
