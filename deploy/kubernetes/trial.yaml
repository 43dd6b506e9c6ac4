# Made from helm/stackhand by `make manifests`. docs/guides/kubernetes.md lists the Secrets that it needs.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stackhand
  namespace: "stackhand"
  labels:
    app.kubernetes.io/name: stackhand
    app.kubernetes.io/instance: "stackhand"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: trial
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: stackhand
  namespace: "stackhand"
  labels:
    app.kubernetes.io/name: stackhand
    app.kubernetes.io/instance: "stackhand"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: trial
data:
  stackhand.yaml: |
    dispatcher:
      inner_url: http://127.0.0.1:8080
      listen: 0.0.0.0:8080
      public_url: http://127.0.0.1:8080
    log:
      format: json
    store:
      url: sqlite:///data/stackhand.db
    worker:
      allow_response_urls:
      - http://127.0.0.1:8080/
      - http://stackhand.stackhand.svc:8080/
      concurrency: 64
      drain: 25s
      lease: 15s
      queues:
      - queue:resources
---
apiVersion: v1
kind: Service
metadata:
  name: stackhand
  namespace: "stackhand"
  labels:
    app.kubernetes.io/name: stackhand
    app.kubernetes.io/instance: "stackhand"
    app.kubernetes.io/version: "0.1.0"
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: stackhand
    app.kubernetes.io/instance: "stackhand"
    app.kubernetes.io/component: trial
  ports:
    - {name: http, port: 8080, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stackhand
  namespace: "stackhand"
  labels:
    app.kubernetes.io/name: stackhand
    app.kubernetes.io/instance: "stackhand"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: trial
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: stackhand
      app.kubernetes.io/instance: "stackhand"
      app.kubernetes.io/component: trial
  template:
    metadata:
      labels:
        app.kubernetes.io/component: trial
        app.kubernetes.io/instance: stackhand
        app.kubernetes.io/name: stackhand
      annotations:
        checksum/config: "13da6b03f24fac4ea7b2c3d9d985e761b2e12bc0a5ca58fb09299fc0a3b5c83c"
    spec:
      serviceAccountName: "stackhand"
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: stackhand
              app.kubernetes.io/instance: "stackhand"
              app.kubernetes.io/component: trial
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: stackhand
              app.kubernetes.io/instance: "stackhand"
              app.kubernetes.io/component: trial
      containers:
        - name: stackhand
          args: [dev, -c, /etc/stackhand/stackhand.yaml]
          image: "stackhand:0.1.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 128Mi
          env:
            - name: STACKHAND__STORE__ENCRYPTION_KEYS
              valueFrom:
                secretKeyRef:
                  name: "stackhand-keys"
                  key: encryption-keys
            - name: STACKHAND__DISPATCHER__SIGNING_KEYS
              valueFrom:
                secretKeyRef:
                  name: "stackhand-keys"
                  key: signing-keys
            - name: STACKHAND__DISPATCHER__API_TOKENS
              valueFrom:
                secretKeyRef:
                  name: "stackhand-keys"
                  key: api-tokens
            - name: STACKHAND__DISPATCHER__READ_ONLY_TOKENS
              valueFrom:
                secretKeyRef:
                  name: "stackhand-keys"
                  key: read-only-tokens
                  optional: true
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/stackhand, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: stackhand, defaultMode: 0555}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
        - name: data
          emptyDir: {}
