"""What has no statistics in it."""
