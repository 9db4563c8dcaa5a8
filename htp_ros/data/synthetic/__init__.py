"""Simulated crowds, retargeted motion capture and simulated sensor faults."""
