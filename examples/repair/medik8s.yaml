# gpugate values for the medik8s operators. gpugate resets GPUs with its own Job. If the fault remains, it has
# Self Node Remediation reboot the node, and then Machine Deletion Remediation replace it. See docs/roll-out.md.
#
# The operators and both templates must already exist.
# Self Node Remediation's agent must tolerate the GPU nodes' taints (customDsTolerations), and
# Machine Deletion Remediation works only on OpenShift. `gpugate doctor` checks both of these conditions.
mode: repair
repair:
  reboot:
    template:
      apiVersion: self-node-remediation.medik8s.io/v1alpha1
      kind: SelfNodeRemediationTemplate
      namespace: self-node-remediation
      name: self-node-remediation-automatic-strategy-template
  replace:
    perHour: 2
    template:
      apiVersion: machine-deletion-remediation.medik8s.io/v1alpha1
      kind: MachineDeletionRemediationTemplate
      namespace: machine-deletion-remediation
      name: replace-gpu-node
