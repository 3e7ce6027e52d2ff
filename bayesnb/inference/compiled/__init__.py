"""Machine code for the collapsed models. Every private interface of Numba, PyTensor and nutpie is used here."""
