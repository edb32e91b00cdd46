# The pods keep nothing: the ledger, samples and detectors are in PostgreSQL.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: understudy-gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: understudy, app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: understudy, app.kubernetes.io/component: gateway}
    spec:
      # The pause, the drain, then up to 25 seconds for the last writes.
      terminationGracePeriodSeconds: 340
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: understudy, app.kubernetes.io/component: gateway}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: policy
          configMap: {name: understudy-policy}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
      containers:
        - name: gateway
          image: understudy
          args: [serve, --host=0.0.0.0, --no-evaluator, --drain-seconds=300]
          ports:
            - {name: api, containerPort: 8080}
            - {name: admin, containerPort: 9464}
          lifecycle:
            # SIGTERM closes the port at once, so first let the Service stop sending to it.
            preStop:
              exec: {command: [sleep, "10"]}
          startupProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 2
            failureThreshold: 60
          # Ready once it has read the ledger. A later store outage does not take it out of service.
          readinessProbe:
            httpGet: {path: /readyz, port: api}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: api}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            # Ten times `limits.in_flight_mb` for each worker, and 1 GiB for the rest.
            limits: {memory: 4Gi}
          envFrom:
            - secretRef: {name: understudy}
          env:
            # Named, so that the pod does not start without it.
            - name: UNDERSTUDY_STORE
              valueFrom:
                secretKeyRef: {name: understudy, key: UNDERSTUDY_STORE}
            # A generated token would differ from pod to pod.
            - name: UNDERSTUDY_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: understudy, key: UNDERSTUDY_ADMIN_TOKEN}
          volumeMounts:
            - {name: policy, mountPath: /etc/understudy, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: understudy-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: understudy, app.kubernetes.io/component: gateway}
