# Routes gpugate's alerts so that one fault pages once and resolves once. See docs/paging.md.
# Merge the route and the inhibit rules into your own configuration, and name your own receivers.
route:
  receiver: tickets
  routes:
    - matchers: ['alertname =~ "Gpugate.+"']
      # All faults of one node form one group, so a worse fault updates the existing page.
      # The alert for a fault that many nodes share has no `node` label, so it is one group too.
      group_by: [cluster, alertname, node]
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 24h
      receiver: tickets
      routes:
        - matchers: ['severity = "critical"']
          receiver: on-call

inhibit_rules:
  # Once a node has paged someone, mute that node's warnings. They would add nothing.
  - source_matchers: ['alertname = "GpugateNodeNeedsHuman"']
    target_matchers: ['alertname =~ "Gpugate.+"', 'severity = "warning"']
    equal: [cluster, node]
  # A fault on many nodes uses up the budgets, and may make the same watch unavailable on all of them.
  # Mute those two alerts while the alert for the shared fault fires.
  - source_matchers: ['alertname = "GpugateCorrelatedFault"']
    target_matchers: ['alertname =~ "GpugateBudgetSpent|GpugateWatchBlind"']
    equal: [cluster]

receivers:
  - name: on-call
    webhook_configs:
      - {url: "http://pager.example/gpugate", send_resolved: true}
  - name: tickets
    webhook_configs:
      - {url: "http://tickets.example/gpugate", send_resolved: true}
