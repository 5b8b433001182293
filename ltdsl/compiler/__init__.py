"""From syntax to a Program: names, types, when each value is known, the steps and the fits."""
