"""Schema inference, which decides how each input column is modelled, and the encoding of rows under a schema."""
