"""What `update` follows, what it found, and how it edits a matrix."""
