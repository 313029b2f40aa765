# Example alerts for Prometheus, to list under its rule_files. They expect every
# node's /metrics to be scraped by a job named "warren", one job for each cluster.
groups:
- name: warren
  rules:
  - alert: WarrenNodeDown
    expr: up{job="warren"} == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: '{{ $labels.instance }} is down, or has started and waits for a quorum'
      description: Its sandboxes have no network meanwhile. Read its log.

  - alert: WarrenNoQuorum
    expr: warren_quorum == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: '{{ $labels.instance }} can''t reach a majority of the voters'
      description: It refuses every change and start. `warren node ls --roles` shows the voters.

  - alert: WarrenNodeLost
    expr: max by (job) (warren_nodes{status=~"lost|unreachable"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $value }} of the cluster''s nodes don''t answer'
      description: Bring them back, or use `warren node remove`.

  - alert: WarrenNodeNotReady
    expr: warren_ready == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.instance }} hasn''t built its default template'
      description: Its /readyz says why.

  - alert: WarrenStartsFailing
    expr: |
      increase(warren_sandbox_start_failures_total[15m]) >= 3
      and increase(warren_sandbox_start_failures_total[15m]) > 0.1 * increase(warren_sandbox_start_duration_seconds_count[15m])
    labels: {severity: warning}
    annotations:
      summary: 'Sandboxes fail to start on {{ $labels.instance }}'
      description: '`warren events -A --type sandbox.failed` has the causes.'

  - alert: WarrenStartsSlow
    expr: histogram_quantile(0.9, rate(warren_sandbox_start_duration_seconds_bucket[15m])) > 10
    for: 20m
    labels: {severity: warning}
    annotations:
      summary: 'A tenth of the starts on {{ $labels.instance }} take over 10 seconds'
      description: Its log has the phases of each.

  - alert: WarrenRequestsFailing
    expr: sum by (job, instance) (increase(warren_http_request_duration_seconds_count{code="500", route!="service"}[10m])) >= 5
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.instance }} answers requests with 500'
      description: Look for "a request failed" in its log.

  - alert: WarrenDiskFull
    expr: warren_free_disk_bytes == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: '{{ $labels.instance }} is under --min-free-disk, and starts no sandbox'
      description: '`warren df` shows what takes the space.'

  - alert: WarrenDiskFilling
    expr: warren_free_disk_bytes < 5 * 2^30 or predict_linear(warren_free_disk_bytes[1h], 4 * 3600) < 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.instance }} has under 5 GiB of disk, or will have none in four hours'
      description: '`warren df` shows what takes the space.'

  - alert: WarrenMemoryLow
    expr: warren_free_memory_bytes < 2^30
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.instance }} has under 1 GiB of memory to give'
      description: '`warren top -A` shows who has it. When it runs out, the kernel ends machines.'

  - alert: WarrenClusterNearlyFull
    expr: |
      sum by (job) (warren_promised_memory_bytes) / sum by (job) (warren_max_memory_bytes) > 0.9
      or sum by (job) (warren_promised_vcpus) / sum by (job) (warren_max_vcpus) > 0.9
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: 'The cluster has promised {{ $value | humanizePercentage }} of its memory or processors'
      description: Add a node, or raise --memory-overcommit or --cpu-overcommit.

  - alert: WarrenCopiesBehind
    expr: warren_copies_behind > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.instance }} keeps having too few copies of a {{ $labels.kind }}'
      description: Losing that node could lose it. Check that the other nodes answer, and have room.

  - alert: WarrenApprovalsWaiting
    expr: max by (job) (warren_approvals_pending) > 0
    for: 15m
    labels: {severity: info}
    annotations:
      summary: '{{ $value }} approvals wait for a person'
      description: Decide them in the console, or with `warren approvals -A`.
