"""Records on a pod what `gpugate why` needs to know about nodes, as a pod's owner cannot read nodes."""
