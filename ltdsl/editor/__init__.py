"""Help while a spec is written. Only server.py knows the language server protocol; the rest works on offsets."""
