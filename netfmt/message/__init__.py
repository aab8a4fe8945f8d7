"""nnabla's message, and the ways between it and a Program."""
