"""Class probabilities, decisions and explanations, computed from posterior draws without PyMC."""
