# A fleet of three gates. It needs an image built FROM the Containerfile that holds your server, a
# Redis, an Ingress that ends TLS for the public URL, and these. Make the keys in a home where this gate
# has run once. They include the retired ones, and leave out the key that signs manifests. A pod
# accepts the manifest in its image if author.pem signed it.
#   tar -czf keys.tgz -C "$ACLE_HOME" --exclude=manifest.pem keys
#   kubectl create secret generic acle-keys --from-file=keys.tgz
#   acle key show > author.pem   # in the author's home
#   kubectl create configmap acle-author --from-file=author.pem
#   kubectl create secret generic acle-ledger --from-literal=password=…
#
# Checked against Kubernetes 1.33's schemas, and acle.yaml with acle's own reader. NOT RUN on a
# cluster: run "acle doctor" in a pod before relying on it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: acle
data:
  acle.yaml: |
    format: 1
    listen: 0.0.0.0:8080
    peerListen: 0.0.0.0:8443
    metricsListen: 0.0.0.0:9464
    publicUrl: https://gate.example.com/mcp
    # With empty=lost, even a pod with a new volume takes an empty Redis for a loss of data. On the
    # very first start, run "acle ledger reset" once.
    ledger: redis://redis:6379?empty=lost
    logFormat: json
    # The container's memory limit covers all instances, and 1 GiB for the gate. Change them together.
    limits: { instances: 8, memoryMb: 512 }
    oauth:
      issuer: https://login.example.com/realms/acle
    manifest: /srv/server/manifest.json
    command: [node, /srv/server/index.js]
    policy: policy.yaml
  policy.yaml: |
    format: 1
    id: production
    version: 1
---
# A StatefulSet, since each replica's volume holds its audit log and its copy of the revocations.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: acle
spec:
  serviceName: acle
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: acle }
  template:
    metadata:
      labels: { app: acle }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause below, plus limits.drainSeconds, plus time to close the audit log.
      terminationGracePeriodSeconds: 40
      # The pod gets its own user namespace, which procMount: Unmasked requires.
      hostUsers: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      initContainers:
        # acle wants its keys as private files in its home, and a secret's are shared links.
        - name: keys
          image: registry.example.com/acle-server:1.0.0
          command:
            - sh
            - -ec
            - |
              umask 077
              mkdir -p "$ACLE_HOME"
              rm -rf "$ACLE_HOME/keys" "$ACLE_HOME/trust/signers"
              tar -xzf /keys/keys.tgz -C "$ACLE_HOME" --no-same-owner --exclude=manifest.pem
              acle trust add '*' --key /author/author.pem
              acle manifest accept /srv/server/manifest.json --yes --allow-rollback
          env:
            - { name: ACLE_HOME, value: /data/home }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: keys, mountPath: /keys, readOnly: true }
            - { name: author, mountPath: /author, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      containers:
        - name: gate
          image: registry.example.com/acle-server:1.0.0
          args: [gate, serve, --config, /etc/acle/acle.yaml]
          env:
            - { name: ACLE_HOME, value: /data/home }
            - name: ACLE_LEDGER_PASSWORD
              valueFrom:
                secretKeyRef: { name: acle-ledger, key: password }
          ports:
            - { name: mcp, containerPort: 8080 }
            - { name: peer, containerPort: 8443 }
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: mcp }
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # Time for the Service to stop sending requests here.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 5Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            # The default profiles forbid the namespaces and mounts that the server's sandbox is
            # made of. The server itself runs under acle's own seccomp filter.
            procMount: Unmasked
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /etc/acle, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: acle } }
        - { name: author, configMap: { name: acle-author } }
        - { name: keys, secret: { secretName: acle-keys, defaultMode: 288 } } # 0440
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: acle
spec:
  selector: { app: acle }
  ports:
    - { name: mcp, port: 8080, targetPort: mcp }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: acle
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: acle }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: acle
spec:
  podSelector:
    matchLabels: { app: acle }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: mcp }]
    - ports: [{ port: peer }]
      from:
        - podSelector:
            matchLabels: { app: acle }
    - ports: [{ port: metrics }]
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
