"""The stacking weights that combine the sources of evidence."""
