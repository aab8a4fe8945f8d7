"""Random numbers whose distribution is computed."""
