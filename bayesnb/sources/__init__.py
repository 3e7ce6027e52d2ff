"""Evidence sources, their leave-one-out evidence, and the stacking weights that combine them."""
