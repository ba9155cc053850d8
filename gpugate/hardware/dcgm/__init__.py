"""DCGM through `dcgmi`: readers of its diagnostic and its health watches, their judges and the policy."""
