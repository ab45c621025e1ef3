apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: runyard-worker
spec:
  scaleTargetRef:
    name: runyard-worker
  # Never zero: workers also fire timers, send webhooks and resume the runs of dead workers.
  minReplicaCount: 2
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # A worker that stops hands its runs over, and a call that outlasts the grace is paid for twice.
        scaleDown:
          stabilizationWindowSeconds: 600
          policies:
            - {type: Pods, value: 1, periodSeconds: 60}
  triggers:
    # Queued plus running. Busy workers leave the queue empty, so its depth alone would remove them.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: (max(runyard_queue_depth{queue="runyard"}) or vector(0)) + max(runyard_runs{status="running"})
        # Runs for each worker. Keep it below --concurrency.
        threshold: "350"
        # With no data, keep the workers that there are.
        ignoreNullValues: "false"
    # A worker whose loop lags takes no more runs, even with free slots.
    - type: cpu
      metricType: Utilization
      metadata:
        value: "70"
