# One agent a node. Each keeps its name and its share of the model when it is
# started again. An agent has no route to probe: the server watches its workers,
# and shows their state at /health.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: motley-worker
spec:
  replicas: 2
  serviceName: motley-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: motley
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Cards of one node belong in one pod, where they can share memory.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: *labels
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: motley
          args: [worker, --join, "motley-join:7070"]
          env:
            - name: MOTLEY_TOKEN
              valueFrom:
                secretKeyRef: {name: motley, key: token}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits:
              nvidia.com/gpu: "1"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shares, mountPath: /var/lib/motley}
            - {name: tmp, mountPath: /tmp}
            - {name: nccl, mountPath: /dev/shm}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: nccl
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
  volumeClaimTemplates:
    - metadata:
        name: shares
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
---
apiVersion: v1
kind: Service
metadata:
  name: motley-worker
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: motley
    app.kubernetes.io/component: worker
---
# NCCL's ports ignore the token, so only motley's own pods may reach any but the API's.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: motley
spec:
  podSelector:
    matchLabels: &motley
      app.kubernetes.io/name: motley
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: *motley
    - ports:
        - port: 11434
