format: 1
listen: 0.0.0.0:8443
publicUrl: https://gate.example.com/mcp
adminListen: 9000
metricsListen: 127.0.0.1:9464
peerListen: 0.0.0.0:8444
otlp: https://otel.example.com/v1/traces
traceSample: 0.25
logFormat: json
tls: { cert: /etc/acle/tls.pem, key: /etc/acle/tls.key }
ledger: rediss://redis.example.com:6379
hostPolicy: /etc/acle/host.yaml
limits:
  messageBytes: 1048576
  bufferBytes: 67108864
  inspectBytes: 65536
  connections: 512
  openRequests: 64
  requestsPerSecond: 200
  requestSeconds: 30
  sessions: 100
  tools: 500
  instances: 8
  idleSeconds: 300
  startSeconds: 20
  silenceSeconds: 120
  callSeconds: 600
  approvalSeconds: 90
  drainSeconds: 10
  relistSeconds: 15
  proofWindowSeconds: 45
  memoryMb: 1024
  processes: 256
cwd: /srv
isolation: per-tool
shareInstances: true
revocationPoll: 30s
revocationGrace: 2h
proxy: http://proxy.example.com:3128
tpm: device:/dev/tpmrm0
verifier: https://verifier.example.com
issuer: https://issuer.example.com
serviceCa: /etc/acle/services.pem
oauth:
  issuer: https://id.example.com
  issuerAliases: [https://login.example.com]
  audiences: [api://gate]
  clients: [agent]
  scopes: [tools]
  advertisedScopes: [tools, offline_access]
  strictType: true
  groupsClaim: /realm_access/roles
  tenantClaim: org
  clockSkewSeconds: 5
servers:
  fx:
    manifest: com.example/fx@2.0.0
    command: [fx-server, --port, 3000, true]
    cwd: /srv/fx
    port: 3000
    path: /rpc
    policy: /etc/acle/fx.yaml
    env: { LOG_LEVEL: info, RETRIES: 3 }
    secretFiles: { FX_KEY: /run/secrets/fx }
    vars: { cache: /var/cache/fx }
    resolve: { api.fx.test: 192.0.2.7 }
    unconfined: false
    isolation: per-call
  crm:
    manifest: /etc/acle/crm.json
    url: https://crm.example.com/mcp
    headers: { Authorization: 'Bearer ${CRM_TOKEN}' }
    isolation: shared
