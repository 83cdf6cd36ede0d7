# Tells Kustomize where KEDA's objects name the generated Secret.
nameReference:
  - kind: Secret
    fieldSpecs:
      - {kind: TriggerAuthentication, path: spec/secretTargetRef/name}
