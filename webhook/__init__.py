"""The admission webhook, which adds checks to GPU pods. Start with `mutation.py`."""
