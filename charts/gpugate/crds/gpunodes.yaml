# Generated from gpugate/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpunodes.gpugate.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: gpugate.io
  scope: Cluster
  names:
    kind: GpuNode
    plural: gpunodes
    singular: gpunode
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .spec.state
    - name: Reason
      type: string
      jsonPath: .spec.reason
    - name: Waiting for
      type: string
      jsonPath: .spec.waitingFor
    - name: Model
      type: string
      jsonPath: .status.gpus[0].model
    - name: Driver
      type: string
      jsonPath: .status.driverVersion
      priority: 1
    - name: Message
      type: string
      jsonPath: .spec.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: What gpugate knows of one node. Operators read it, and need not edit it.
        type: object
        properties:
          spec:
            type: object
            description: The incident and its history, written by the controller.
            nullable: true
            x-kubernetes-preserve-unknown-fields: true
            properties:
              v:
                description: 'Type: integer. Values: 3.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              state:
                description: 'Where a node is in its life; see docs/reference/lifecycle.md. Type: string. Values:
                  Healthy, Suspect, Deferred, Quarantined, Draining, Repairing, Verifying, NeedsHuman, Maintenance.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              since:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              reason:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              message:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              wait:
                description: 'What a node is waiting for. A budget that is full has its own member. Type: string.
                  Values: Agent, Answer, BootTest, Brake, CheckPod, DisruptedBudget, DomainBudget, DriverUpgrade,
                  FailedPod, Fault, FreeGpu, HeldBudget, HoldTime, HourlyBudget, Human, Maintenance, OthersWork,
                  NextRun, OtherNodes, Platform, Pods, PoolHeldBudget, Release, Repair, ReplaceBudget, Resume, Runner,
                  Settle, SharedFault, SuspectBudget.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              waitingFor:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              waitEnds:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              waitCause:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              nextStep:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              deadline:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              onDeadline:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              frozenAt:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              faultySince:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              incident:
                description: 'The time from a node''s first cause until it is back in service, with all that was
                  done about it. Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  opened:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  closed:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  causes:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'A fault that a NodeCondition reported. It clears when the condition is `False`
                        again. A check that failed. It clears when a later run passes that check on the same GPUs
                        and settings. A manual hold or a maintenance window is in effect. It clears when that ends.
                        The node registered with the unverified taint. It clears when the node passes its checks.
                        The node is held, but the record of why is gone. It clears when all GPUs pass the deep checks.
                        The node stopped answering during its incident. It clears when the node answers and passes.
                        Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        condition:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        code:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        message:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        remedy:
                          description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                            Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        part:
                          description: 'A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far as
                            it is known. Type: object.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            uuid:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            pci:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            serial:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            device:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            port:
                              description: 'Type: integer.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                        evidence:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        noticed:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        resumeOrder:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        widespread:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        wasHeld:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        kind:
                          description: 'Type: string. Values: fault, check, maintenance, newNode, lostRecord, unresponsive.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        since:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        key:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        latched:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        check:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        gpus:
                          description: 'Type: array.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        rdma:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        level:
                          description: 'How deeply a node is tested, lightest first. Type: string. Values: quick,
                            deep, burn-in.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        settingsOf:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        confirmed:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        byRunner:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        repaired:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        needsPerson:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        explained:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        cleared:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        namespace:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        pod:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        podUid:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        workload:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        source:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        manual:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        byOperator:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                  faultySince:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  heldSince:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  leftMaintenance:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  bootId:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  driverVersion:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  shared:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'The node''s part in a fault that several nodes have. No drain or repair is started
                        for that fault. Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        signature:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        pool:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        domain:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        latched:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        resumeOrder:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        lapsed:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                  resumed:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  drainBegan:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  drainGpus:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  drains:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  attempts:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'One attempt to repair the node. It is recorded before anything is done. Type:
                        object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        rung:
                          description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                            Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        at:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        method:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        bootId:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        gpus:
                          description: 'Type: array.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        forGpus:
                          description: 'Type: array.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        seen:
                          description: 'Type: array.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            description: 'Type: array.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        launched:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        calledOff:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        exemptFromCap:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        awaitingTakeUpSince:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        takenUpAt:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        returnedAt:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        leftDisruptionBudget:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        worked:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                  platformMarks:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  healthySince:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  earlierFailures:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  releaseOrdered:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  serviced:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  freeGpus:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  optedOut:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  passed:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  obstacle:
                    description: 'What gpugate has given up on. While a node has an obstacle, no new drain or repair
                      starts. Type: string. Values: drain, repair, test, reports, upgrade, relapses, record.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  settling:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  evicting:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  overdue:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  id:
                    description: 'Names the incident in a GpuRequest. Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  faults:
                    description: 'The causes that NodeConditions reported. Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'A fault that a NodeCondition reported. It clears when the condition is `False`
                        again. Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        condition:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        code:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        message:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        remedy:
                          description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                            Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        part:
                          description: 'A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far as
                            it is known. Type: object.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            uuid:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            pci:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            serial:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            device:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            port:
                              description: 'Type: integer.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                        evidence:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        noticed:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        resumeOrder:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        widespread:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        wasHeld:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        kind:
                          description: 'Type: string. Values: fault.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        since:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        key:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        latched:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                  failedCheck:
                    description: 'The failed check that matters most: open before cleared, and confirmed before
                      reported. Type: object.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      condition:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      code:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      message:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      remedy:
                        description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                          Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      part:
                        description: 'A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far as it
                          is known. Type: object.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          uuid:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          pci:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          serial:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          device:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          port:
                            description: 'Type: integer.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                      evidence:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      noticed:
                        description: 'Type: number.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      resumeOrder:
                        description: 'Type: number.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      widespread:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      wasHeld:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      kind:
                        description: 'Type: string. Values: check.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      check:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      gpus:
                        description: 'Type: array.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        items:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      rdma:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      level:
                        description: 'How deeply a node is tested, lightest first. Type: string. Values: quick,
                          deep, burn-in.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      settingsOf:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      confirmed:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      byRunner:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      since:
                        description: 'Type: number.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      repaired:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      needsPerson:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      explained:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      cleared:
                        description: 'Type: number.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      namespace:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      pod:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      podUid:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      workload:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
              lastIncident:
                description: 'The time from a node''s first cause until it is back in service, with all that was
                  done about it. Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  opened:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  closed:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  causes:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'A fault that a NodeCondition reported. It clears when the condition is `False`
                        again. A check that failed. It clears when a later run passes that check on the same GPUs
                        and settings. A manual hold or a maintenance window is in effect. It clears when that ends.
                        The node registered with the unverified taint. It clears when the node passes its checks.
                        The node is held, but the record of why is gone. It clears when all GPUs pass the deep checks.
                        The node stopped answering during its incident. It clears when the node answers and passes.
                        Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        condition:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        code:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        message:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        remedy:
                          description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                            Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        part:
                          description: 'A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far as
                            it is known. Type: object.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            uuid:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            pci:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            serial:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            device:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            port:
                              description: 'Type: integer.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                        evidence:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        noticed:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        resumeOrder:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        widespread:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        wasHeld:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        kind:
                          description: 'Type: string. Values: fault, check, maintenance, newNode, lostRecord, unresponsive.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        since:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        key:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        latched:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        check:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        gpus:
                          description: 'Type: array.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        rdma:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        level:
                          description: 'How deeply a node is tested, lightest first. Type: string. Values: quick,
                            deep, burn-in.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        settingsOf:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        confirmed:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        byRunner:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        repaired:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        needsPerson:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        explained:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        cleared:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        namespace:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        pod:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        podUid:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        workload:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        source:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        manual:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        byOperator:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                  faultySince:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  heldSince:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  leftMaintenance:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  bootId:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  driverVersion:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  shared:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'The node''s part in a fault that several nodes have. No drain or repair is started
                        for that fault. Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        signature:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        pool:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        domain:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        latched:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        resumeOrder:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        lapsed:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                  resumed:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  drainBegan:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  drainGpus:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  drains:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  attempts:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'One attempt to repair the node. It is recorded before anything is done. Type:
                        object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        rung:
                          description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                            Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        at:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        method:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        bootId:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        gpus:
                          description: 'Type: array.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        forGpus:
                          description: 'Type: array.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        seen:
                          description: 'Type: array.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            description: 'Type: array.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        launched:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        calledOff:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        exemptFromCap:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        awaitingTakeUpSince:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        takenUpAt:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        returnedAt:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        leftDisruptionBudget:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        worked:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                  platformMarks:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  healthySince:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  earlierFailures:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  releaseOrdered:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  serviced:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  freeGpus:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  optedOut:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  passed:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  obstacle:
                    description: 'What gpugate has given up on. While a node has an obstacle, no new drain or repair
                      starts. Type: string. Values: drain, repair, test, reports, upgrade, relapses, record.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  settling:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  evicting:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  overdue:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  id:
                    description: 'Names the incident in a GpuRequest. Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  faults:
                    description: 'The causes that NodeConditions reported. Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'A fault that a NodeCondition reported. It clears when the condition is `False`
                        again. Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        condition:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        code:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        message:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        remedy:
                          description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                            Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        part:
                          description: 'A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far as
                            it is known. Type: object.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            uuid:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            pci:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            serial:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            device:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            port:
                              description: 'Type: integer.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                        evidence:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        noticed:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        resumeOrder:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        widespread:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        wasHeld:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        kind:
                          description: 'Type: string. Values: fault.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        since:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        key:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        latched:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                  failedCheck:
                    description: 'The failed check that matters most: open before cleared, and confirmed before
                      reported. Type: object.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      condition:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      code:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      message:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      remedy:
                        description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                          Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      part:
                        description: 'A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far as it
                          is known. Type: object.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          uuid:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          pci:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          serial:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          device:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          port:
                            description: 'Type: integer.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                      evidence:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      noticed:
                        description: 'Type: number.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      resumeOrder:
                        description: 'Type: number.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      widespread:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      wasHeld:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      kind:
                        description: 'Type: string. Values: check.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      check:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      gpus:
                        description: 'Type: array.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        items:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      rdma:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      level:
                        description: 'How deeply a node is tested, lightest first. Type: string. Values: quick,
                          deep, burn-in.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      settingsOf:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      confirmed:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      byRunner:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      since:
                        description: 'Type: number.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      repaired:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      needsPerson:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      explained:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      cleared:
                        description: 'Type: number.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      namespace:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      pod:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      podUid:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      workload:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
              earlierIncidents:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'The time from a node''s first cause until it is back in service, with all that was
                    done about it. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    opened:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    closed:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    causes:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'A fault that a NodeCondition reported. It clears when the condition is `False`
                          again. A check that failed. It clears when a later run passes that check on the same GPUs
                          and settings. A manual hold or a maintenance window is in effect. It clears when that
                          ends. The node registered with the unverified taint. It clears when the node passes its
                          checks. The node is held, but the record of why is gone. It clears when all GPUs pass
                          the deep checks. The node stopped answering during its incident. It clears when the node
                          answers and passes. Type: object.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          condition:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          code:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          message:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          remedy:
                            description: 'The action that fixes a fault, mildest first. `wait` marks a transient
                              fault. Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          part:
                            description: 'A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far
                              as it is known. Type: object.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              uuid:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              pci:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              serial:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              device:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              port:
                                description: 'Type: integer.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                          evidence:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          noticed:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          resumeOrder:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          widespread:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          wasHeld:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          kind:
                            description: 'Type: string. Values: fault, check, maintenance, newNode, lostRecord,
                              unresponsive.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          since:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          key:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          latched:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          check:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          gpus:
                            description: 'Type: array.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                            items:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          rdma:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          level:
                            description: 'How deeply a node is tested, lightest first. Type: string. Values: quick,
                              deep, burn-in.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          settingsOf:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          confirmed:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          byRunner:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          repaired:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          needsPerson:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          explained:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          cleared:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          pod:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          podUid:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          workload:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          source:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          manual:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          byOperator:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                    faultySince:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    heldSince:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    leftMaintenance:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    bootId:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    driverVersion:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    shared:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'The node''s part in a fault that several nodes have. No drain or repair is
                          started for that fault. Type: object.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          signature:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          pool:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          domain:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          latched:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          resumeOrder:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          lapsed:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                    resumed:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    drainBegan:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    drainGpus:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    drains:
                      description: 'Type: integer.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    attempts:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'One attempt to repair the node. It is recorded before anything is done. Type:
                          object.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          rung:
                            description: 'The action that fixes a fault, mildest first. `wait` marks a transient
                              fault. Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          at:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          method:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          bootId:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          gpus:
                            description: 'Type: array.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                            items:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          forGpus:
                            description: 'Type: array.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                            items:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          seen:
                            description: 'Type: array.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                            items:
                              description: 'Type: array.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          launched:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          calledOff:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          exemptFromCap:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          awaitingTakeUpSince:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          takenUpAt:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          returnedAt:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          leftDisruptionBudget:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          worked:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                    platformMarks:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    healthySince:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    earlierFailures:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    releaseOrdered:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    serviced:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    freeGpus:
                      description: 'Type: integer.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    optedOut:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    passed:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    obstacle:
                      description: 'What gpugate has given up on. While a node has an obstacle, no new drain or
                        repair starts. Type: string. Values: drain, repair, test, reports, upgrade, relapses, record.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    settling:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    evicting:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    overdue:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    id:
                      description: 'Names the incident in a GpuRequest. Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    faults:
                      description: 'The causes that NodeConditions reported. Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'A fault that a NodeCondition reported. It clears when the condition is `False`
                          again. Type: object.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          condition:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          code:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          message:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          remedy:
                            description: 'The action that fixes a fault, mildest first. `wait` marks a transient
                              fault. Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          part:
                            description: 'A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far
                              as it is known. Type: object.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              uuid:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              pci:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              serial:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              device:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              port:
                                description: 'Type: integer.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                          evidence:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          noticed:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          resumeOrder:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          widespread:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          wasHeld:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          kind:
                            description: 'Type: string. Values: fault.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          since:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          key:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          latched:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                    failedCheck:
                      description: 'The failed check that matters most: open before cleared, and confirmed before
                        reported. Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        condition:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        code:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        message:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        remedy:
                          description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                            Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        part:
                          description: 'A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far as
                            it is known. Type: object.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            uuid:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            pci:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            serial:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            device:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            port:
                              description: 'Type: integer.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                        evidence:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        noticed:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        resumeOrder:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        widespread:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        wasHeld:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        kind:
                          description: 'Type: string. Values: check.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        check:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        gpus:
                          description: 'Type: array.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        rdma:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        level:
                          description: 'How deeply a node is tested, lightest first. Type: string. Values: quick,
                            deep, burn-in.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        settingsOf:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        confirmed:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        byRunner:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        since:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        repaired:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        needsPerson:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        explained:
                          description: 'Type: boolean.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        cleared:
                          description: 'Type: number.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        namespace:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        pod:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        podUid:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        workload:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
              run:
                description: 'The latest run of gpugate''s own checks. It is recorded before its pod is created.
                  Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  plan:
                    description: 'What gpugate''s test pod, or the node''s runner, is to do. Type: object.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      purpose:
                        description: 'Why gpugate tests the node. Type: string. Values: confirm, verify, newNode,
                          intermittent, onDemand, idle, baseline, boot.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      level:
                        description: 'How deeply a node is tested, lightest first. Type: string. Values: quick,
                          deep, burn-in.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      checks:
                        description: 'Type: array.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        items:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      settingsOf:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      rdma:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      survey:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      gang:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      gangSize:
                        description: 'Type: integer.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      request:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      byDra:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                  number:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  step:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  gpus:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  holder:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  started:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  ended:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  doubt:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  launched:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  noted:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
              history:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'One entry of a node''s recent history. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    at:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    state:
                      description: 'Where a node is in its life; see docs/reference/lifecycle.md. Type: string.
                        Values: Healthy, Suspect, Deferred, Quarantined, Draining, Repairing, Verifying, NeedsHuman,
                        Maintenance.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    reason:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    message:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              repairs:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'One attempt to repair the node. It is recorded before anything is done. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    rung:
                      description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                        Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    at:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    method:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    bootId:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    gpus:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    forGpus:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    seen:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: array.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    launched:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    calledOff:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    exemptFromCap:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    awaitingTakeUpSince:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    takenUpAt:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    returnedAt:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    leftDisruptionBudget:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    worked:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              recoveries:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'Type: number.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
              relapses:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'One time that a transient fault cleared. Several for one condition show that it
                    keeps returning. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    condition:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    at:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    since:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              disruptedAt:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              settledReports:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'A failure in a user''s pod that gpugate''s test pod did not confirm. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    at:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    workload:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    settlement:
                      description: 'How an unconfirmed failure ended. Type: string. Values: refuted, obstructed,
                        untestable.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    check:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    code:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    gpus:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
              intermittent:
                description: 'A GPU that is under suspicion, on a node that stays in service. Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  uuid:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  since:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  runsLeft:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  logged:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  passed:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  wholeNode:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  freeGpus:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  nextRun:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
              seenPods:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'Type: string.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
              seenFailures:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'Type: string.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
              waivers:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'A fault that was still active when an operator released the node. It is ignored
                    until it changes. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    condition:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    since:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              waivedCauses:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'Type: string.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
              liftedHold:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              admit:
                description: 'Type: boolean.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              earlierFaultsOf:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              nodeType:
                description: 'The traits that make up a type of node. Nodes of one type share their baselines. Type:
                  object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  model:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  gpus:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  driver:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  instanceType:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  osImage:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  adapters:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
              nodeTypeSince:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              pendingTests:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'A result on one node that could not be judged, or trusted, because its test had
                    no baseline. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    check:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    test:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    code:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    message:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    gpus:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    settingsOf:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    seen:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    inOwnPod:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    hasBaseline:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    answered:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    refuted:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    runs:
                      description: 'Type: integer.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    freeGpus:
                      description: 'Type: integer.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    nextRun:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              failedGpus:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'Type: string.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
              requests:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'A request that the controller has taken. A GpuNode''s `spec` keeps it until its
                    own status is final. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    uid:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    since:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    status:
                      description: 'The controller''s answer. Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        phase:
                          description: 'The request''s phase. Done and Refused are final. Type: string. Values:
                            Pending, Running, Done, Refused.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        message:
                          description: 'What was done, or why the request was refused. Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        finishedAt:
                          description: 'When the phase became final. Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        ended:
                          description: 'For a release: the holds and maintenance windows that ended. Type: array.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        verdict:
                          description: 'For a verification: its verdict. Type: string. Values: healthy, unhealthy,
                            inconclusive.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        test:
                          description: 'For a verification: the test and its results. Type: object.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            at:
                              description: 'Type: number.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            level:
                              description: 'How deeply a node is tested, lightest first. Type: string. Values: quick,
                                deep, burn-in.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            purpose:
                              description: 'Why gpugate tests the node. Type: string. Values: confirm, verify, newNode,
                                intermittent, onDemand, idle, baseline, boot.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            verdict:
                              description: 'Type: string. Values: healthy, unhealthy, inconclusive.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            missing:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            checks:
                              description: 'Type: array.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                              items:
                                description: 'Type: object.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  check:
                                    description: 'Type: string.'
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  verdict:
                                    description: 'Type: string. Values: healthy, unhealthy, inconclusive.'
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  message:
                                    description: 'Type: string.'
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                            untested:
                              description: 'Type: array.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                              items:
                                description: 'Type: integer.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                    level:
                      description: 'How deeply a node is tested, lightest first. Type: string. Values: quick, deep,
                        burn-in.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    peers:
                      description: 'Nodes that test the network between each other. Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        name:
                          description: 'The group''s name, which is the same in each node''s request. Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        size:
                          description: 'How many nodes are in the group. Type: integer.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                    runs:
                      description: 'Type: integer.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              ack:
                description: 'An operator''s acknowledgement of the node''s present state, which quiets its alerts.
                  Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  order:
                    description: 'An operator''s action: when it was taken, by whom, and why. Type: object.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      v:
                        description: 'Type: integer. Values: 1.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      at:
                        description: 'Type: number.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      by:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      reason:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                  of:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  faults:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              lastTest:
                description: 'The result of a finished test. A GpuNode keeps the latest that did more than repeat
                  a pod''s check. Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  at:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  level:
                    description: 'How deeply a node is tested, lightest first. Type: string. Values: quick, deep,
                      burn-in.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  purpose:
                    description: 'Why gpugate tests the node. Type: string. Values: confirm, verify, newNode, intermittent,
                      onDemand, idle, baseline, boot.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  verdict:
                    description: 'Type: string. Values: healthy, unhealthy, inconclusive.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  missing:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  checks:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        check:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        verdict:
                          description: 'Type: string. Values: healthy, unhealthy, inconclusive.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        message:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                  untested:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: integer.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              bootTest:
                description: 'How far the quick test that follows each boot and driver change has come. It can take
                  several runs. Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  bootId:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  driver:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  nodeType:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  passed:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  shared:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  ended:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  calledOff:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  note:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  runs:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  nextRun:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  waitsFor:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  noBaseline:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  unconfirmed:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  unanswered:
                    description: 'Type: boolean.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  crashes:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
              deepTests:
                description: 'Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              speeds:
                description: 'Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              outliers:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'A part that has repeatedly been slower than its peers, or than it used to be. Type:
                    object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    part:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    metric:
                      description: 'Type: string. Values: tensor, fp32, deviceCopy, toGpu, fromGpu, rdma.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    message:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              probationUntil:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              unstableLink:
                description: 'A link that keeps recovering from errors while the node''s other links do not. Type:
                  object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  gpu:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  link:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  at:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
              offender:
                description: 'The node is a repeat offender: it has had too many hardware incidents lately. Type:
                  object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  until:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  why:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
              forgiven:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              rma:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'A GPU that meets a criterion for being returned to its vendor. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    gpu:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    criterion:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              maintenance:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'A GpuMaintenance, or maintenance that a cloud has announced, as a GpuNode''s `spec`
                    records it. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    source:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    uid:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    note:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    at:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    drain:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    problem:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    bootId:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    near:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    over:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    turn:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    outcome:
                      description: 'Type: string. Values: failed, passed, untested.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              withdrawnSince:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              pluginRestarts:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'Type: number.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
              acknowledged:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'The agent drops the latched finding with this key, unless it was seen again after
                    `through`. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    key:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    through:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    accepted:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    mended:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    waived:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              releaseDriver:
                description: 'Type: boolean.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              reportUsers:
                description: 'Type: boolean.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              usualShape:
                description: 'The most hardware that a node has been seen to have. Nodes of one type should have
                  the same shape. Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  gpus:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  nvlinks:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  pcieLanes:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  ports:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  gbps:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            description: Inventory, findings and watches, written by the node's agent.
            nullable: true
            x-kubernetes-preserve-unknown-fields: true
            properties:
              heartbeat:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              release:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              bootId:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              driverVersion:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              gpus:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    uuid:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    model:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    pci:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    serial:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    mig:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              ports:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    device:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    port:
                      description: 'Type: integer.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    pci:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    model:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    linkLayer:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    rateGbps:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    active:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    ignored:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              findings:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'A finding that is active on the node, with its times. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    code:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    verdict:
                      description: 'Type: string. Values: healthy, unhealthy, inconclusive.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    message:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    condition:
                      description: 'The NodeCondition types. `True` is a fault, `False` is healthy, and `Unknown`
                        could not be read. Type: string. Values: GpuDeviceFault, GpuMemoryFault, GpuThermalFault,
                        GpuPowerFault, GpuLinkFault, GpuXidFault, GpuDcgmFault, RdmaPortFault, GpuPreflightFault.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    remedy:
                      description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                        Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    part:
                      description: 'A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far as it
                        is known. Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        uuid:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        pci:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        serial:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        device:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        port:
                          description: 'Type: integer.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                    evidence:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    since:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    lastSeen:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    watch:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    latched:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    episodic:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              watches:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'The state of one of the agent''s watches. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    name:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    armed:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    reason:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    applicable:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    starting:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    inDoubt:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              logSequence:
                description: 'Type: integer.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              driverReleased:
                description: 'Type: boolean.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              shape:
                description: 'The most hardware that a node has been seen to have. Nodes of one type should have
                  the same shape. Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  gpus:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  nvlinks:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  pcieLanes:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  ports:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  gbps:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
              uneven:
                description: 'Type: boolean.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              engineIp:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              earlierFaults:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'One observation about one part. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    code:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    verdict:
                      description: 'Type: string. Values: healthy, unhealthy, inconclusive.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    message:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    condition:
                      description: 'The NodeCondition types. `True` is a fault, `False` is healthy, and `Unknown`
                        could not be read. Type: string. Values: GpuDeviceFault, GpuMemoryFault, GpuThermalFault,
                        GpuPowerFault, GpuLinkFault, GpuXidFault, GpuDcgmFault, RdmaPortFault, GpuPreflightFault.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    remedy:
                      description: 'The action that fixes a fault, mildest first. `wait` marks a transient fault.
                        Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    part:
                      description: 'A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far as it
                        is known. Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        uuid:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        pci:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        serial:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        device:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        port:
                          description: 'Type: integer.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                    evidence:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              users:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'A pod, and what the kubelet gave it. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    uid:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    gpus:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    adapters:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    ended:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              resetsAlone:
                description: 'Type: boolean.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              podXids:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'An Xid that is no fault of the node, but that has most likely ended this pod''s
                    work. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    uid:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    xid:
                      description: 'Type: integer.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    at:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              domain:
                description: 'A node''s place in its NVLink domain. Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  uuid:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  clique:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  chassis:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  slot:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  tray:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
              echoes:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'A GPU has begun to log NVLink errors that are not fatal, as it does when a peer''s
                    link has died. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    gpu:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    xid:
                      description: 'Type: integer.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    at:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              unstableLink:
                description: 'A link that keeps recovering from errors while the node''s other links do not. Type:
                  object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  gpu:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  link:
                    description: 'Type: integer.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  at:
                    description: 'Type: number.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
              runner:
                description: 'The runner''s report: the failures that it has seen, and its answer to the controller''s
                  last request. Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  release:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  kubeletRoot:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  failures:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'A check that failed for a user''s pod, and that used none of the pod''s variables
                        or network. Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        id:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        bootId:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        namespace:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        pod:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        podUid:
                          description: 'Type: string.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        result:
                          description: 'One check''s result. Anyone who can create a pod can write one, so a reader
                            must not trust it. Type: object.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            v:
                              description: 'Type: integer. Values: 1.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            check:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            verdict:
                              description: 'Type: string. Values: healthy, unhealthy, inconclusive.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            code:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            message:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            remedy:
                              description: 'The action that fixes a fault, mildest first. `wait` marks a transient
                                fault. Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            gpus:
                              description: 'Type: array.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                              items:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            failed:
                              description: 'Type: array.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                              items:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            seconds:
                              description: 'Type: number.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            busbw:
                              description: 'Type: number.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            floor:
                              description: 'Type: number.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            reused:
                              description: 'Type: number.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            notRun:
                              description: 'Type: boolean.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            passed:
                              description: 'Type: array.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                              items:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            alsoPassed:
                              description: 'Type: object.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            noBaseline:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            known:
                              description: 'Type: boolean.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            seed:
                              description: 'Type: integer.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            speeds:
                              description: 'The speeds that one check measured. `watts` and each figure are in the
                                order of the result''s `gpus`. Type: object.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                              properties:
                                figures:
                                  description: 'Type: object.'
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                watts:
                                  description: 'Type: array.'
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                  items:
                                    description: 'Type: integer.'
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                adapters:
                                  description: 'Type: array.'
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                  items:
                                    description: 'Type: array.'
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                  nodeType:
                    description: 'Type: string.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  passed:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  countedCodes:
                    description: 'Type: array.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    items:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  retest:
                    description: 'The answer to a run that the controller asked for: on GPUs that a pod still has,
                      or the boot test. Type: object.'
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      step:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      results:
                        description: 'Type: array.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        items:
                          description: 'One check''s result. Anyone who can create a pod can write one, so a reader
                            must not trust it. Type: object.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            v:
                              description: 'Type: integer. Values: 1.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            check:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            verdict:
                              description: 'Type: string. Values: healthy, unhealthy, inconclusive.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            code:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            message:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            remedy:
                              description: 'The action that fixes a fault, mildest first. `wait` marks a transient
                                fault. Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            gpus:
                              description: 'Type: array.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                              items:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            failed:
                              description: 'Type: array.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                              items:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            seconds:
                              description: 'Type: number.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            busbw:
                              description: 'Type: number.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            floor:
                              description: 'Type: number.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            reused:
                              description: 'Type: number.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            notRun:
                              description: 'Type: boolean.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            passed:
                              description: 'Type: array.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                              items:
                                description: 'Type: string.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            alsoPassed:
                              description: 'Type: object.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            noBaseline:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            known:
                              description: 'Type: boolean.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            seed:
                              description: 'Type: integer.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            speeds:
                              description: 'The speeds that one check measured. `watts` and each figure are in the
                                order of the result''s `gpus`. Type: object.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                              properties:
                                figures:
                                  description: 'Type: object.'
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                watts:
                                  description: 'Type: array.'
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                  items:
                                    description: 'Type: integer.'
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                adapters:
                                  description: 'Type: array.'
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                  items:
                                    description: 'Type: array.'
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                      doubt:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      skipped:
                        description: 'Type: array.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        items:
                          description: 'Type: object.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            uuid:
                              description: 'Type: string.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            why:
                              description: 'Why the boot test left a GPU alone. Type: string. Values: allocated,
                                busy, shared, notOffered.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                      hadAdapters:
                        description: 'Type: boolean.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      unconfirmed:
                        description: 'Type: string.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
