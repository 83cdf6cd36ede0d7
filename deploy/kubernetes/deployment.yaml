apiVersion: apps/v1
kind: Deployment
metadata:
  name: barrow
  labels: {app.kubernetes.io/name: barrow}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # A worker that finds a mistake exits within seconds, and must not count as rolled out.
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: barrow}
  template:
    metadata:
      labels: {app.kubernetes.io/name: barrow}
      annotations: {kubectl.kubernetes.io/default-container: worker}
    spec:
      # Above the sidecar's 5 s of preStop, BARROW_GRACE_SECONDS, and 4.5 s to hand jobs back.
      terminationGracePeriodSeconds: 40
      # Or the Service named barrow would add BARROW_PORT and its like to the environment.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: barrow}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}

      initContainers:
        # Safe from several pods at once. Add --app-tables if no application has made the business tables.
        - name: migrate
          image: barrow
          command: [barrow, migrate]
          envFrom:
            - configMapRef: {name: barrow}
            - secretRef: {name: barrow}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}

      containers:
        - name: worker
          image: barrow
          command: [barrow, run]
          envFrom:
            - configMapRef: {name: barrow}
            - secretRef: {name: barrow}
          env:
            - {name: BARROW_WORKER_BIND, value: "0.0.0.0:8081"}
          ports:
            - {name: worker, containerPort: 8081}
          startupProbe:
            httpGet: {path: /livez, port: worker}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: worker}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: worker}
            periodSeconds: 5
            timeoutSeconds: 5
          # No limit on CPU: a throttled worker is late with its heartbeat.
          resources:
            requests: {cpu: 250m, memory: 192Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}

        - name: admin
          image: barrow
          command: [barrow-admin]
          envFrom:
            - configMapRef: {name: barrow}
            - secretRef: {name: barrow}
          env:
            - {name: BARROW_ADMIN_BIND, value: "0.0.0.0:8080"}
          ports:
            - {name: admin, containerPort: 8080}
          startupProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # The Service goes on sending requests for a moment after the pod is told to stop.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
