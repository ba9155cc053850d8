"""Reads and judges InfiniBand, RoCE and EFA ports, as sysfs shows them."""
