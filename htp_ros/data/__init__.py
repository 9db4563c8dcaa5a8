"""Reading and writing recordings, and generating synthetic ones."""
