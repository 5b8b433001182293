"""Specs that cut dated records: what each line reads, and the proof that it reads nothing from later."""
