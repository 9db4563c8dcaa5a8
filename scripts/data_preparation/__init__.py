"""The implementation of scripts/prepare_data.py, with a module for each data set."""
