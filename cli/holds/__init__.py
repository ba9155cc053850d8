"""What `gpugate hold` does. All that it handles is stored as GpuMaintenances, of three kinds.

A manual *hold* begins at once. A maintenance *window* has a start time. A *roll*, which is short for rolling
maintenance, gives its nodes their turns a few at a time.
"""
