"""The simulation behind closed_loop.py: a robot that plans among replayed people."""
