"""What `publish`, `withdraw` and `prune` do with the AMIs of a release."""
