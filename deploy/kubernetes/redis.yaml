# One Redis on one volume. For failover, use Sentinel or a managed Redis, and change RUNYARD_REDIS_URL.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: runyard-redis
spec:
  serviceName: runyard-redis
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: redis}
    spec:
      automountServiceAccountToken: false
      # The variables that Kubernetes makes for services could be read as settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4.7-alpine
          args: [redis-server, /etc/redis/redis.conf, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: runyard, key: REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}
            periodSeconds: 2
            timeoutSeconds: 5
          # The port is open while a long append-only file loads.
          livenessProbe:
            tcpSocket: {port: redis}
            initialDelaySeconds: 10
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/redis, readOnly: true}
      volumes:
        - name: config
          configMap: {name: runyard-redis}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: runyard-redis
spec:
  selector: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: runyard-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: runyard, app.kubernetes.io/component: redis}
  policyTypes: [Ingress]
  ingress:
    # Add your own apps here if they use the Python client.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: runyard}
      ports:
        - port: 6379
