# Evaluators share their work through the store, and either can do all of it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: understudy-evaluator
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: understudy, app.kubernetes.io/component: evaluator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: understudy, app.kubernetes.io/component: evaluator}
    spec:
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
        - name: evaluator
          image: understudy
          args: [evaluator, --host=0.0.0.0, --admin-port=9464]
          ports:
            - {name: admin, containerPort: 9464}
          startupProbe:
            httpGet: {path: /metrics, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /metrics, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          envFrom:
            - secretRef: {name: understudy}
          env:
            # Named, so that the pod does not start without it.
            - name: UNDERSTUDY_STORE
              valueFrom:
                secretKeyRef: {name: understudy, key: UNDERSTUDY_STORE}
          volumeMounts:
            - {name: policy, mountPath: /etc/understudy, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
