"""gpubake beside the usual way of building. docs/performance.md has the method."""
