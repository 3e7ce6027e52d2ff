"""Priors: the user's beliefs, the hyperpriors, and the prior of the class proportions."""
