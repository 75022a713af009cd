"""The `autodriver` feature: at boot, a node picks an installer, pulls it and runs it."""
