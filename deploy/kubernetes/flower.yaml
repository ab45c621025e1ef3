apiVersion: apps/v1
kind: Deployment
metadata:
  name: runyard-flower
spec:
  # Each Flower keeps its own view in memory.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: flower}
  template:
    metadata:
      labels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: flower}
    spec:
      automountServiceAccountToken: false
      # The variables that Kubernetes makes for services could be read as settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: flower
          image: runyard:0.1.0
          args: [runyard, flower, --address, 0.0.0.0, --port, "5555"]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: runyard, key: REDIS_PASSWORD}
            - name: RUNYARD_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@runyard-redis:6379/0
            - name: FLOWER_BASIC_AUTH
              valueFrom:
                secretKeyRef: {name: runyard, key: FLOWER_BASIC_AUTH}
            - {name: FLOWER_PURGE_OFFLINE_WORKERS, value: "600"}
          ports:
            - {name: http, containerPort: 5555}
          startupProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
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
  name: runyard-flower
spec:
  selector: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: flower}
  ports:
    - {name: http, port: 5555, targetPort: http}
