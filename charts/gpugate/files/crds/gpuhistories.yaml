# Generated from gpugate/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuhistories.gpugate.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: gpugate.io
  scope: Cluster
  names:
    kind: GpuHistory
    plural: gpuhistories
    singular: gpuhistory
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Model
      type: string
      jsonPath: .spec.model
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: What has happened to a node and its GPUs. `gpugate history` shows it.
        type: object
        properties:
          spec:
            type: object
            description: The history, written by the controller.
            nullable: true
            x-kubernetes-preserve-unknown-fields: true
            properties:
              v:
                description: 'Type: integer. Values: 1.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              model:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              digest:
                description: 'Type: integer.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              through:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              stays:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'The time during which a GPU was installed in the node. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    uuid:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    serial:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    since:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              entries:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'One event in a node''s life, such as a change of state. Each entry becomes a notification.
                    Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    'n':
                      description: 'Type: integer.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    at:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    state:
                      description: 'Type: string.'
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
                    planned:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              episodes:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'One incident, as the node''s history remembers it. Type: object.'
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
                    heldSince:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    nature:
                      description: 'The category of an incident. Type: string. Values: hardware, widespread, planned,
                        other.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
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
                    pool:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    faults:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: object.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          at:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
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
                          evidence:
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
                          pci:
                            description: 'Type: string.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          remedy:
                            description: 'The action that fixes a fault, mildest first. `wait` marks a transient
                              fault. Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          resumeOrder:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                    repairs:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'Type: object.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          at:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          rung:
                            description: 'The action that fixes a fault, mildest first. `wait` marks a transient
                              fault. Type: string. Values: none, wait, reset, reboot, powerCycle, replace.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          worked:
                            description: 'Type: boolean.'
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
                    drainedAt:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    failedAt:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    reopened:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    nodeDeleted:
                      description: 'Type: boolean.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    phases:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'A part of an incident. It lasts until the next one begins. Type: object.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          at:
                            description: 'Type: number.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          service:
                            description: 'Whether a node that has an incident takes new work. Type: string. Values:
                              notHeld, held, maintenance.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                    hits:
                      description: 'Type: array.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        description: 'A workload that had a faulty part, or that a drain moved. It is never shown
                          to a vendor. Type: object.'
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
                          drained:
                            description: 'Type: boolean.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
              runs:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'The verdict and the speeds of one of gpugate''s tests. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    at:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    level:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    verdict:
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
                    speeds:
                      description: 'Type: object.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              gpuFaults:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'The latest news that one node has of a GPU with a permanent fault. Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    uuid:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    at:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    failure:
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
              tenures:
                description: 'Type: array.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
                items:
                  description: 'A node''s time in the fleet: from the creation of one GpuNode until its deletion.
                    Type: object.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    since:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: 'Type: number.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    gpus:
                      description: 'Type: integer.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    model:
                      description: 'Type: string.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
              labelSums:
                description: 'Type: string.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              droppedUntil:
                description: 'Type: number.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              last:
                description: 'Type: integer.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              delivered:
                description: 'Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              paged:
                description: 'Type: object.'
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
