"""Loops and branches, unrolled."""
