# This is a plain Prometheus rule file. Each alert has a section in docs/runbook.md.
#
# - `max` counts a series once while two controllers overlap. It also keeps an alert's labels when the leader changes.
# - A node in maintenance fires no alert. Its `gpugate_node_acknowledged` is 1, also while it is verified afterwards.
# - A node whose only fault has tripped the circuit breaker fires no alert of its own. GpugateCorrelatedFault covers it.
# - The two alerts that page for hardware keep firing while no leader reports, so that an election resolves neither.
groups:
  - name: gpugate
    rules:
      # The fleet

      - alert: GpugateNodeHeld
        expr: |-
          max by (node) (gpugate_node_state{state!~"Healthy|Deferred|Maintenance"}) == 1
          unless on (node) gpugate_node_acknowledged
          unless on (node) gpugate_node_shared_fault
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: GPU node {{ $labels.node }} is held and gets no new work.
          description: Run `gpugate why {{ $labels.node }}` to see the fault and what happens next.

      - alert: GpugateNodeNeedsHuman
        expr: |-
          max by (node, incident, fault, serial) (
            gpugate_incident_needs_human
            or (ALERTS{alertname="GpugateNodeNeedsHuman", alertstate="firing"} unless on () gpugate_fleet_gpus)
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: GPU node {{ $labels.node }} needs a person, because gpugate can do no more for it.
          description: The node stays held until someone acts. Run `gpugate why {{ $labels.node }}` to see what to do.
          workloads: >-
            {{ range $n, $found := printf "max by (workload) (gpugate_incident_workload{node=%q})" $labels.node
            | query | sortByLabel "workload" }}{{ if $n }}, {{ end }}{{ $found.Labels.workload }}{{ end }}

      - alert: GpugateFaultyNodeInService
        expr: |-
          max by (node) (gpugate_node_state{state="Deferred"}) == 1
          unless on (node) gpugate_node_acknowledged
          unless on (node) gpugate_node_shared_fault
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: GPU node {{ $labels.node }} is faulty, but still gets new work.
          description: The mode or a budget keeps gpugate from holding the node. Run `gpugate why {{ $labels.node }}` to see which.

      - alert: GpugateGpuWithdrawn
        expr: max by (node) (gpugate_node_devices_withdrawn) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The device plugin no longer offers {{ $value }} GPUs of {{ $labels.node }}, although gpugate sees no fault.
          description: The plugin withdraws a GPU permanently after most Xids, even harmless ones. Restart the plugin's pod on the node.

      - alert: GpugateIntermittentGpu
        expr: max by (node) (gpugate_node_intermittent_gpu) == 1 unless on (node) gpugate_node_acknowledged
        labels: {severity: warning}
        annotations:
          summary: Pods of several namespaces fail on one GPU of {{ $labels.node }}, although the GPU passes every retest.
          description: The node is still in service. Run `gpugate why {{ $labels.node }}`.

      - alert: GpugateSlowPart
        expr: max by (node) (gpugate_node_slow) == 1 unless on (node) gpugate_node_acknowledged
        labels: {severity: warning}
        annotations:
          summary: A GPU or an adapter of {{ $labels.node }} is slower than the others of its kind.
          description: The slow part slows down every job that uses it. Run `gpugate why {{ $labels.node }}`.

      - alert: GpugateRmaCandidate
        expr: max by (node) (gpugate_node_rma_candidate) == 1 unless on (node) gpugate_node_acknowledged
        labels: {severity: warning}
        annotations:
          summary: A GPU of {{ $labels.node }} meets NVIDIA's criteria for a return (RMA).
          description: No reset will fix the GPU. Run `gpugate report {{ $labels.node }}` to collect the evidence for your vendor.

      - alert: GpugateNotificationsStuck
        expr: max by (receiver) (gpugate_notifications_backlog) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} notifications have not reached the receiver {{ $labels.receiver }}."
          description: A notification is dropped after a day. The log of the leading controller gives the cause.

      - alert: GpugateCorrelatedFault
        expr: |-
          max by (fault) (
            gpugate_braked_nodes
            or (ALERTS{alertname="GpugateCorrelatedFault", alertstate="firing"} unless on () gpugate_correlated_nodes)
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Many GPU nodes have the fault {{ $labels.fault }}, so they are neither drained nor repaired.
          description: >-
            {{ range printf "max by (shared) (gpugate_braked_nodes{fault=%q})" $labels.fault | query }}It is on
            {{ .Value }} nodes, which share {{ .Labels.shared }}. {{ end }}The circuit breaker has tripped.
            Look for a common cause, such as a driver, a switch or the cooling.
            Run `gpugate resume --fault {{ $labels.fault }}` to allow the drains and repairs that their mode permits.
          workloads: >-
            {{ range $n, $found := query "topk(10, count by (workload) (gpugate_incident_workload and on (node) gpugate_node_shared_fault))"
            | sortByLabel "workload" }}{{ if $n }}, {{ end }}{{ $found.Labels.workload }}{{ end }}

      - alert: GpugateBudgetSpent
        expr: max by (budget) (gpugate_budget_waiting_nodes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The budget `{{ $labels.budget }}` is used up, and {{ $value }} nodes are waiting for a slot.
          description: Run `gpugate status` to see which nodes use the budget and which are waiting.

      - alert: GpugateRollStopped
        expr: max by (maintenance) (gpugate_roll_stopped unless on (node) gpugate_incident_needs_human)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The rolling maintenance {{ $labels.maintenance }} has stopped.
          description: No more nodes will be taken into maintenance. Run `gpugate hold --list` to see why.

      - alert: GpugatePaused
        expr: max(gpugate_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: gpugate has been paused for four hours.
          description: No new fault gets its node held or raises an alert until someone runs `gpugate resume`.

      # Gaps in what gpugate can observe

      - alert: GpugateApiProblem
        expr: count by (job) (gpugate_api_problems > 0 unless on (node) gpugate_node_state{state="Maintenance"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} pods of {{ $labels.job }} have a stale watch on the API server or lack a permission."
          description: Faults may go unreported, and faulty nodes may not be held. Run `gpugate doctor`.

      - alert: GpugateObjectSetAside
        expr: max by (resource) (gpugate_set_aside_objects) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller is skipping {{ $value }} {{ $labels.resource }} that it cannot process.
          description: Run `gpugate doctor` to see their names.

      - alert: GpugateWatchBlind
        expr: |-
          max by (node, watch) (gpugate_watch_armed == 0 and gpugate_watch_applicable == 1)
          unless on (node) gpugate_node_state{state=~"NeedsHuman|Maintenance"}
          unless on (node) (gpugate_node_state{state="Verifying"} and on (node) gpugate_node_acknowledged)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The watch `{{ $labels.watch }}` on {{ $labels.node }} is unavailable.
          description: The faults that this watch detects would go unnoticed. Run `gpugate why {{ $labels.node }}` to see the cause.

      - alert: GpugateDcgmUnknownFailure
        expr: count(gpugate_dcgm_unknown_failures > 0 unless on (node) gpugate_node_state{state="Maintenance"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: On {{ $value }} nodes, DCGM reports a failure that gpugate does not know.
          description: These nodes are not held. Their DcgmUnknownFailure Events have DCGM's own message.

      - alert: GpugateAgentSilent
        expr: max(gpugate_silent_agents) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agents of {{ $value }} GPU nodes have stopped sending heartbeats.
          description: Faults on these nodes would go unnoticed. Run `gpugate doctor`.

      - alert: GpugateNoGpus
        expr: max(gpugate_controller_leader) == 1 unless sum(gpugate_fleet_gpus) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: gpugate finds no GPU in this cluster.
          description: Run `gpugate doctor` to see why.

      # The webhook and the checks

      - alert: GpugatePodsAdmittedUnchecked
        expr: sum(increase(gpugate_unchecked_pods_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: GPU pods were admitted without their checks.
          description: The API server got no answer from the webhook. Run `gpugate doctor`.

      - alert: GpugateChecksNotStarting
        expr: sum by (check, cause) (increase(gpugate_check_start_failures_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.cause }} of the check `{{ $labels.check }}` keeps GPU pods from starting.
          description: The Events of these pods give the cause.

      - alert: GpugateInjectionSuspended
        expr: max(gpugate_injection_suspended_namespaces) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: In {{ $value }} namespaces, new pods start without one of their checks.
          description: gpugate has suspended the check, because its image cannot be pulled or run in these namespaces.

      - alert: GpugateRunnerUnavailable
        expr: sum(increase(gpugate_runner_unavailable_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Checks were not run, because their node's runner did not answer.
          description: The pods that asked for these checks were not checked. Run `gpugate doctor`.

      - alert: GpugateCheckNeverPassed
        expr: max by (type, check, last_error) (gpugate_never_passed_nodes) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The check `{{ $labels.check }}` has never passed on this type of node ({{ $labels.type }}).
          description: The last error was {{ $labels.last_error }}. The check stops no pod on this type of node. Run `gpugate doctor`.

      - alert: GpugateFloorUnproven
        expr: max(gpugate_nodes_under_floor) > 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes are below a minimum bandwidth that no node of their type has ever reached."
          description: No pod is stopped for this. Either the minimum is too high, or the whole fleet is slow.

      - alert: GpugateChecksInconclusive
        expr: |-
          (sum by (check) (increase(gpugate_checks_total{verdict=~"inconclusive|no_result"}[1h])) >= 5)
          / sum by (check) (increase(gpugate_checks_total{verdict!="not_run"}[1h])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The check `{{ $labels.check }}` was inconclusive in {{ $value | humanizePercentage }} of its runs.
          description: The check protects few pods. Its log in one of the affected pods gives the cause.

      - alert: GpugateCertificateExpiring
        expr: min(gpugate_webhook_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate is missing, or expires within a week.
          description: Without a valid certificate, the webhook cannot add checks to any pod.

      # The alerts above are silent when their data is missing. These fire in that case.

      - alert: GpugateNoLeader
        expr: absent(gpugate_controller_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gpugate controller reports that it is the leader.
          description: Either no node is being held or released, or the alerts about the fleet have no data.

      - alert: GpugateNotScraped
        expr: |-
          absent(up{job="gpugate-webhook"})
          or absent(up{job="gpugate-agent"})
          or absent(up{job="gpugate-controller"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no target for {{ $labels.job }}.
          description: Either the service has no pod, or Prometheus does not select its PodMonitor.

      - alert: GpugateScrapeFailing
        expr: |-
          count by (job) (
            up{job=~"gpugate-(webhook|agent|runner|controller)"} == 0
            unless on (node) gpugate_node_state{state="Maintenance"}
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot scrape {{ $value }} pods of {{ $labels.job }}.
          description: Prometheus' Targets page shows the error.
