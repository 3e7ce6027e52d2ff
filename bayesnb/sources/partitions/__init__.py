"""Evidence from interactions between columns, under random trees that partition the rows."""
