"""The multinomial source, for counts of words."""
