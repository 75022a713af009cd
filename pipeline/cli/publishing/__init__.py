"""What the tasks of a published store do with their flags, and print."""
