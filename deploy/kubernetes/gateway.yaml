apiVersion: apps/v1
kind: Deployment
metadata:
  name: runyard-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: gateway}
    spec:
      automountServiceAccountToken: false
      # The variables that Kubernetes makes for services could be read as settings.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: gateway}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: runyard:0.1.0
          args: [runyard, serve, --host, 0.0.0.0, --port, "8700"]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: runyard, key: REDIS_PASSWORD}
            - name: RUNYARD_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@runyard-redis:6379/0
            - name: RUNYARD_API_TOKEN
              valueFrom:
                secretKeyRef: {name: runyard, key: RUNYARD_API_TOKEN}
          ports:
            - {name: http, containerPort: 8700}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # Requests keep coming until the service has dropped the pod.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: runyard-gateway
spec:
  selector: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: gateway}
  ports:
    - {name: http, port: 8700, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: runyard-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: gateway}
