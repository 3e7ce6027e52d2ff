"""Helpers that every layer shares: arrays, threads, atomic writes, progress, limits and exceptions."""
