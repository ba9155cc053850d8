"""InfiniBand, RoCE and EFA ports through sysfs."""
