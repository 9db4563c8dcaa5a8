"""Data types and geometry that every other package shares. Imports only NumPy."""
