# Routes gpugate's alerts so that one fault pages once and resolves once. See docs/paging.md.
# Merge the route and the inhibit rules into your own configuration, and name your own receivers.
route:
  receiver: tickets
  routes:
    - matchers: ['alertname =~ "Gpugate.+"']
      # A node's faults are one group, so a worse fault updates its page. A correlated fault has no `node`.
      group_by: [cluster, alertname, node]
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 24h
      receiver: tickets
      routes:
        - matchers: ['severity = "critical"']
          receiver: on-call

inhibit_rules:
  # Once a node has paged, its warnings would add nothing.
  - source_matchers: ['alertname = "GpugateNodeNeedsHuman"']
    target_matchers: ['alertname =~ "Gpugate.+"', 'severity = "warning"']
    equal: [cluster, node]
  # A fault on many nodes uses up the budgets, and may make the same watch unavailable on all of them.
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
