"""Files, zip archives and raw arrays, whatever they hold."""
