"""`ltdsl init`: a first spec, from what a table's columns show. They do not show the order of events."""
