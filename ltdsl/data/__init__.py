"""From the user's table, long or wide, to one value for each person, column and time."""
