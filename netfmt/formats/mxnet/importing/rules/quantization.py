"""Rules for quantized graphs."""
