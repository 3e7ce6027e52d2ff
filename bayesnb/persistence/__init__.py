"""Saved models: one netCDF file, with no pickle inside."""

from bayesnb.persistence.files import FORMAT_VERSION, load_fit, save_fit

__all__ = ["FORMAT_VERSION", "load_fit", "save_fit"]
