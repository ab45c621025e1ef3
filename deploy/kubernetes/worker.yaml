apiVersion: apps/v1
kind: Deployment
metadata:
  name: runyard-worker
spec:
  # No `replicas`: the autoscaler owns it, and each apply would reset it.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      # The variables that Kubernetes makes for services could be read as settings.
      enableServiceLinks: false
      # A worker exits at most 8 s after its own grace.
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: worker}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: runyard:0.1.0
          args: [runyard, worker, --concurrency, "500"]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: runyard, key: REDIS_PASSWORD}
            - name: RUNYARD_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@runyard-redis:6379/0
            - {name: RUNYARD_GRACE_SECONDS, value: "25"}
            - {name: RUNYARD_HEALTH, value: "0.0.0.0:8702"}
            - {name: RUNYARD_LOG_FORMAT, value: json}
          # Provider keys, RUNYARD_APP, and whatever your tools need.
          envFrom:
            - secretRef: {name: runyard-worker}
          ports:
            - {name: health, containerPort: 8702}
          # It fails for a wedged loop, and not for an absent Redis, which a restart would not mend.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          # One process uses one core. A CPU limit would stall its loop.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: runyard-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: worker}
