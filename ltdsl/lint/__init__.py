"""The coded rules, one file each, and showing a diagnostic."""
