"""Tells each pod of faults in its devices, its own Xids, coming drains, and disruptions in its gang.

What a pod has been told is its "notice", in the annotation `gpugate.io/notice`.
"""
