apiVersion: v1
kind: Service
metadata:
  name: understudy
spec:
  selector: {app.kubernetes.io/name: understudy, app.kubernetes.io/component: gateway}
  ports:
    - {name: api, port: 8080, targetPort: api}
---
# Resolves to every pod, ready or not, since each has counters of its own to scrape.
apiVersion: v1
kind: Service
metadata:
  name: understudy-admin
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: understudy}
  ports:
    - {name: admin, port: 9464, targetPort: admin}
---
# The API asks for a key, but /metrics does not: only the `monitoring` namespace may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: understudy
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: understudy}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: api}]
    - ports: [{port: admin}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
