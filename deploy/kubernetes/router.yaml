apiVersion: v1
kind: Service
metadata:
  name: ballast
spec:
  selector:
    app.kubernetes.io/name: ballast-router
  ports:
    - {name: grpc, port: 8001, appProtocol: kubernetes.io/h2c}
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
      containers:
        - name: haproxy
          image: haproxy:2.8
          # Left to itself, it sizes its tables for as many connections as a container may have files.
          args: [-n, "1024", -f, /etc/router/haproxy.cfg, -f, /etc/router/daemons.cfg]
          env:
            - {name: BALLAST_BIND, value: "0.0.0.0:8001"}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: grpc, containerPort: 8001}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 256Mi}
          readinessProbe:
            grpc: {port: 8001}
            timeoutSeconds: 3
          livenessProbe:
            tcpSocket: {port: grpc}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/router, readOnly: true}
      volumes:
        - name: config
          configMap: {name: router}
