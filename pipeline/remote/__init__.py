"""AWS: AMIs, instances, staged objects, and who owns them."""
