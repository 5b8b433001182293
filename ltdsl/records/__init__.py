"""Cut dated tables into the person-time table that every other stage takes."""
