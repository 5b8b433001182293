"""The eligible people, checked against the timeline, as the arrays and designs that the engine asks for."""
