apiVersion: v1
kind: Service
metadata:
  name: ballast
spec:
  selector:
    app.kubernetes.io/name: ballast-router
  ports:
    - {name: grpc, port: 8001, appProtocol: kubernetes.io/h2c}
    - {name: http, port: 8002, appProtocol: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: ballast-router
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ballast-router
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        seccompProfile: {type: RuntimeDefault}
      # A buffer's size is set for a whole process, and only OpenAI's requests need large ones, so each port has its own.
      containers:
        - name: grpc
          image: haproxy:2.8
          # Left to itself, it sizes its tables for as many connections as a container may have files.
          args: &arguments [-n, "8192", -f, /etc/router/haproxy.cfg, -f, /etc/router/daemons.cfg]
          env:
            - {name: BALLAST_BIND, value: "0.0.0.0:8001"}
            - {name: BALLAST_BUFFER_BYTES, value: "16384"}
            - {name: BALLAST_MAX_REQUESTS, value: "1024"}
            - {name: REPLICAS, value: "3"} # kustomization.yaml copies it from the StatefulSet.
            - name: NAMESPACE
              valueFrom: &namespace
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: grpc, containerPort: 8001}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {cpu: 500m, memory: 256Mi}
          readinessProbe:
            grpc: {port: 8001}
            timeoutSeconds: 3
          livenessProbe:
            tcpSocket: {port: grpc}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: config, mountPath: /etc/router, readOnly: true}
        - name: openai
          image: haproxy:2.8
          args: *arguments
          env:
            - {name: BALLAST_BIND_HTTP, value: "0.0.0.0:8002"}
            # A large request holds three buffers of 512 KiB.
            - {name: BALLAST_MAX_REQUESTS, value: "256"}
            - {name: REPLICAS, value: "3"}
            - name: NAMESPACE
              valueFrom: *namespace
          ports:
            - {name: http, containerPort: 8002}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: 500m, memory: 512Mi}
          # A request would wait its turn behind the clients', so a busy router would seem to be down.
          readinessProbe:
            tcpSocket: {port: http}
          livenessProbe:
            tcpSocket: {port: http}
          securityContext: *confined
          volumeMounts: *mounts
      volumes:
        - name: config
          configMap: {name: router}
