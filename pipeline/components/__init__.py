"""Components: programs from outside apt, which are pinned, compiled and placed in an image."""
