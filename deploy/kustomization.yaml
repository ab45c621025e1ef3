# kubectl apply --kustomize deploy. docs/deploy.md lists the secrets that must exist first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: runyard
resources:
  - kubernetes/redis.yaml
  - kubernetes/worker.yaml
  - kubernetes/gateway.yaml
  - kubernetes/flower.yaml
  # Needs KEDA and Prometheus. Without them, take it out and use `kubectl scale`.
  - kubernetes/autoscaling.yaml
configMapGenerator:
  - name: runyard-redis
    files: [redis.conf]
images:
  # Add `newName` for the registry that you pushed the image to.
  - name: runyard
    newTag: 0.1.0
