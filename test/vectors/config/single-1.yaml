format: 1
manifest: manifest.json
command: [node, courier.mjs]
listen: 127.0.0.1:8080
policy: provider-policy.yaml
hostPolicy: host-policy.yaml
vars: { data: ./data }
secretFiles: { DESK_TOKEN: ../secrets/desk-token.txt }
resolve: { api.test: 127.0.0.1, stats.test: 127.0.0.2 }
