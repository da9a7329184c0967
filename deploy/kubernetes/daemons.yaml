apiVersion: v1
kind: Service
metadata:
  name: ballastd
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: ballastd
  ports:
    - {name: grpc, port: 8001}
    - {name: http, port: 8002}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ballastd
spec:
  serviceName: ballastd
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: ballastd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ballastd
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would be BALLAST_ variables.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: ballastd
      initContainers:
        # Any daemon may be given any model, so each fetches them all.
        - name: pull
          image: ballast
          command:
            - sh
            - -ec
            - |
              for model in $MODELS; do
                case $model in
                  *@*) ballast pull "${model%@*}" --revision "${model#*@}" --as-main ;;
                  *) echo "write $model as $model@COMMIT in MODELS, so that every pod serves the same files" >&2; exit 1 ;;
                esac
              done
          envFrom:
            - configMapRef: {name: models}
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /models, subPath: models}
      containers:
        - name: ballastd
          image: ballast
          args: [--api-key-file, /keys/api, --admin-key-file, /keys/admin, --log-format, json]
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: http, containerPort: 8002}
          # The budget is 85% of the memory limit, and there is a compute thread for each CPU of the CPU limit.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          # It fails when the scheduler has stopped making progress, but not during a long step.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext: *confined
          volumeMounts:
            - {name: data, mountPath: /models, subPath: models, readOnly: true}
            - {name: data, mountPath: /var/lib/ballast, subPath: state}
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: keys}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ballastd
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ballastd
