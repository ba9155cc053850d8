# gpugate values for bare metal. If a reboot does not fix a fault, gpugate turns the machine off and on
# through its management controller (BMC), by Redfish. See docs/platforms.md.
#
# First create the Secret in gpugate's namespace. Besides the credentials, it needs one key for each node.
# The key is the node's name, and the value is the address of that node's BMC:
#   kubectl -n gpugate create secret generic bmc --from-file=username --from-file=password --from-file=ca.crt \
#     --from-literal=gpu-01=https://10.0.8.1 --from-literal=gpu-02=https://10.0.8.2/redfish/v1/Systems/System_0
# If a BMC manages several systems, as on an HGX board, the address must name the system, as gpu-02's does.
mode: repair
repair:
  powerCycle:
    job:
      command: [gpugate, redfish-power-cycle]
      secret: bmc
  # Also repair a faulty node that stops answering, or that does not return from its reboot.
  unresponsive:
    enabled: true
