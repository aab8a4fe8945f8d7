"""Staging is in netfmt.io.staging."""

from netfmt.io.staging import publish, staging

__all__ = ["publish", "staging"]
