# gpugate values for GKE 1.37.0-gke.3503000 or later: have GKE reboot the node. Use them with gke.yaml, or alone.
# On an earlier version, GKE may schedule nothing on the node afterwards.
mode: repair
repair:
  reboot:
    mark:
      key: cloud.google.com/perform-reboot
      value: "true"
