"""What the fits say about themselves: tables of evidence, and the concerns that follow from them."""
