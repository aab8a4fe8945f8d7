"""What other frameworks do in one operator, composed of the functions that nnabla's CPU build runs correctly."""
