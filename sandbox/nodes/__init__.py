"""The nodes of the full tier: namespaces, a kubelet, and a device plugin each."""
