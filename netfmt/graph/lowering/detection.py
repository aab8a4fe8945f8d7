"""Suppression of boxes, and pooling over regions."""
