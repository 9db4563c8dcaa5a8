"""Simple models that the network is compared with."""
