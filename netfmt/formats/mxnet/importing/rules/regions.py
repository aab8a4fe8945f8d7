"""Rules that pool or sample regions of an image."""
