# Holds each node's named buffers while its gpucached pod is replaced. Apply daemonset.yaml first.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpucache-holder
  namespace: gpucache
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpucache-holder
  # Buffers are lost if both pods go at once. A daemon that runs fills a new holder again.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpucache-holder
    spec:
      # A GPU buffer's descriptor keeps the driver loaded, so this pod too must leave for an upgrade.
      nodeSelector:
        nvidia.com/gpu.present: "true"
        nvidia.com/gpu.deploy.client: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      containers:
        - name: holder
          image: gpucache:0.1.0
          command: [gpucached, --hold, /run/gpucached-store/store.sock]
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            # The daemon's user.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: store
              mountPath: /run/gpucached-store
      volumes:
        - name: store
          hostPath:
            path: /run/gpucached-store
            type: DirectoryOrCreate
