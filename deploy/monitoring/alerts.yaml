# Expects a scrape job named clserve. With API keys, give it one as its bearer token.
groups:
  - name: clserve
    rules:
      - alert: ClserveDown
        expr: absent(clserve_ready{job="clserve"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No replica is ready.}
      - alert: ClserveDeviceLost
        expr: clserve_device_lost == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has lost its device, and must be restarted."}
      - alert: ClserveModelFailed
        expr: clserve_model_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot load the model {{ $labels.model }}; /health says why."}
      - alert: ClserveInternalErrors
        # A counter that has only just appeared has no increase.
        expr: >-
          increase(clserve_requests_total{status="500"}[10m]) > 0
          or (clserve_requests_total{status="500"} unless clserve_requests_total{status="500"} offset 10m)
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has answered 500; its log has the cause."}
      - alert: ClserveSheddingLoad
        expr: >-
          sum by (job) (rate(clserve_requests_total{status="503"}[5m]))
          / sum by (job) (rate(clserve_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 1% of requests get a 503. Add replicas.}
      - alert: ClserveDeviceQueue
        expr: >-
          histogram_quantile(0.99, sum by (instance, le) (rate(clserve_stage_seconds_bucket{stage="queue"}[5m]))) > 0.3
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests wait over 0.3 s for the device of {{ $labels.instance }}."}
      - alert: ClserveStoreNearlyFull
        expr: >-
          clserve_store_bytes / clserve_store_limit_bytes > 0.9
          or clserve_store_tensors / clserve_store_limit_tensors > 0.9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} will soon refuse to keep tensors."}
      - alert: ClserveKernelSetAside
        expr: clserve_kernels_set_aside > 0
        labels: {severity: info}
        annotations: {summary: "A kernel failed its check on {{ $labels.instance }}; /health says why."}
