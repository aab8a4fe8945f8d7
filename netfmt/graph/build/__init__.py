"""The one kit of helpers with which importers, decompositions and passes build Variables."""
