# Clients reach the daemons only through the routers, which keep each model's state on one of them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ballastd
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: ballastd
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: ballast-router
      ports:
        - {port: grpc}
        - {port: http}
    # For Prometheus: kubectl label namespace NAME ballast-metrics=true
    - from:
        - namespaceSelector:
            matchLabels:
              ballast-metrics: "true"
      ports:
        - {port: http}
