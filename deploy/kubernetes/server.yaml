# The coordinator. It holds the model and the API, and needs no card.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: motley-models
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 100Gi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: motley
data:
  MODEL: qwen3.6:35b
  WORKERS: "2" # The replicas of workers.yaml.
  MOTLEY_DRAIN_TIMEOUT: "30" # Within terminationGracePeriodSeconds.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: motley-server
spec:
  replicas: 1
  strategy:
    type: Recreate # A worker serves one coordinator.
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: motley
      app.kubernetes.io/component: server
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: pull
          image: motley
          args: [pull, $(MODEL)]
          envFrom: &settings
            - configMapRef: {name: motley}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: models, mountPath: /var/lib/motley}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: server
          image: motley
          args: [serve, $(MODEL), --listen-workers, "0.0.0.0:7070", --expect-workers, $(WORKERS)]
          envFrom: *settings
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
            - name: MOTLEY_TOKEN
              valueFrom:
                secretKeyRef: {name: motley, key: token}
            - name: LLAMA_API_KEY
              valueFrom:
                secretKeyRef: {name: motley, key: api-key}
          ports:
            - {name: http, containerPort: 11434}
            - {name: join, containerPort: 7070}
          # /health fails while workers are awaited or loading, which a restart
          # would not cure. So it decides readiness, and / decides life.
          startupProbe:
            httpGet: {path: /, port: http}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext: *confined
          volumeMounts: *mounts
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: motley-models}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: motley
spec:
  selector:
    app.kubernetes.io/name: motley
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: 11434, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: motley-join
spec:
  publishNotReadyAddresses: true # The server is not ready until the workers have joined.
  selector:
    app.kubernetes.io/name: motley
    app.kubernetes.io/component: server
  ports:
    - {name: join, port: 7070, targetPort: join}
