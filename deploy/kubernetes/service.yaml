apiVersion: v1
kind: Service
metadata:
  name: barrow
  labels: {app.kubernetes.io/name: barrow}
spec:
  selector: {app.kubernetes.io/name: barrow}
  ports:
    - {name: admin, port: 8080, targetPort: admin}
