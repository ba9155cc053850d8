# gpugate values that have GKE reboot a faulty node. Use them alone or with gke.yaml. See docs/platforms.md.
#
# They need GKE 1.37.0-gke.3503000 or later. An earlier version may schedule nothing on the node afterwards.
mode: repair
repair:
  reboot:
    mark:
      key: cloud.google.com/perform-reboot
      value: "true"
