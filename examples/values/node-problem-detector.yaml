# Values that make gpugate act on node-problem-detector's disk and kernel conditions, on GPU nodes.
# Install the detector yourself. The comment after each entry names the detector's file that sets the condition.
#
# The detector sets its conditions to False whenever it restarts, although nothing was repaired.
# With `latched`, the fault stays active until the node is rebooted or you run `gpugate release`.
quarantine:
  conditions:
    # The remedy `none` leaves the repair to a person, since a reboot would only hide a failing disk.
    - {type: DiskBadBlock, remedy: none, latched: true}            # disk-log-message-filelog.json, with smartd
    # The firmware may have recorded this error in the crash that ended the previous boot, so do not reboot for it.
    - {type: CperHardwareErrorFatal, remedy: none, latched: true}  # kernel-monitor.json
    - {type: KernelDeadlock, remedy: reboot, latched: true}        # kernel-monitor.json
    # The detector does not say which file system has failed, so one pod's broken volume also raises the next
    # two conditions. That would hold a healthy node, so turn them on only where pods mount no block volumes.
    # - {type: ReadonlyFilesystem, remedy: none, latched: true}    # readonly-monitor.json
    # - {type: XfsShutdown, remedy: none, latched: true}           # kernel-monitor.json
