"""GPUs as NVML shows them. `reader.py` fills the classes of `readings.py`, which `judges.py` judges."""
