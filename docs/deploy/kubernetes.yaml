# Three servers on your own Redis and SQL database. Change the image and the host, then:
#
#   kubectl create secret generic presence \
#     --from-literal=PRESENCE_REDIS=redis://... \
#     --from-literal=PRESENCE_DATABASE=postgresql://... \
#     --from-literal=PRESENCE_TIMEZONE=UTC \
#     --from-literal=PRESENCE_API_KEY=$(openssl rand -hex 24)
#   kubectl apply -f kubernetes.yaml
#
# The API is at http://presence-admin inside the cluster. For the dashboard:
#
#   kubectl port-forward service/presence-admin 9760:80
apiVersion: apps/v1
kind: Deployment
metadata:
  name: presence
spec:
  replicas: 3
  # Gives one pod's viewers time to settle elsewhere before the next pod stops.
  minReadySeconds: 10
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: presence }
  template:
    metadata:
      labels: { app.kubernetes.io/name: presence }
    spec:
      automountServiceAccountToken: false
      # Service links are variables that start with PRESENCE_, as settings do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: presence }
      containers:
        - name: presence
          image: registry.example.com/presence-ws:0.3.0
          envFrom:
            - secretRef: { name: presence }
          env:
            - { name: PRESENCE_ADMIN_PORT, value: "9765" }
            - { name: PRESENCE_LOG_FORMAT, value: json }
            # Refuse viewers well before the memory limit ends the pod.
            - { name: PRESENCE_MAX_CONNECTIONS, value: "30000" }
          ports:
            - { name: http, containerPort: 8765 }
            - { name: admin, containerPort: 9765 }
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          lifecycle:
            # Lets the ingress forget this pod before its viewers are told to reconnect.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: presence
spec:
  selector: { app.kubernetes.io/name: presence }
  ports:
    - { name: http, port: 80, targetPort: http }
---
# For your backend, the dashboard and Prometheus. The Ingress does not lead here.
apiVersion: v1
kind: Service
metadata:
  name: presence-admin
spec:
  selector: { app.kubernetes.io/name: presence }
  ports:
    - { name: admin, port: 80, targetPort: admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: presence
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: presence }
---
# Keep queries out of your ingress controller's logs: they hold tokens and guest ids.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: presence
spec:
  tls:
    - hosts: [presence.example.com]
      secretName: presence-tls
  rules:
    - host: presence.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: presence
                port: { name: http }
