# gpugate values for bare metal: if a reboot does not fix a fault, turn the machine off and on through its BMC.
# First create the Secret in gpugate's namespace. Under each node's name, it has the address of that node's BMC:
#   kubectl -n gpugate create secret generic bmc --from-file=username --from-file=password --from-file=ca.crt \
#     --from-literal=gpu-01=https://10.0.8.1 --from-literal=gpu-02=https://10.0.8.2/redfish/v1/Systems/System_0
# An address must name the system if the BMC has several, as on an HGX board.
mode: repair
repair:
  powerCycle:
    job:
      command: [gpugate, redfish-power-cycle]
      secret: bmc
  # Also repair a faulty node that stops answering, or that does not return from its reboot.
  unresponsive:
    enabled: true
