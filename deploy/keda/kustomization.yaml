# The same pod, scaled by KEDA: kubectl apply -k deploy/keda
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
  - scaling.yaml
configurations:
  - references.yaml
patches:
  # Or each apply would undo the scaling.
  - target: {kind: Deployment, name: barrow}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
