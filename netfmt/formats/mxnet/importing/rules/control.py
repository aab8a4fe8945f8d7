"""Rules for loops and branches."""
