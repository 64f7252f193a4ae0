# What `acle gate serve`, `acle invoke` and `acle connect` read with --config. Each setting has a
# flag, which overrides it. Relative paths start at this file's folder.
format: 1
manifest: manifest.json
command: [node, index.js]

# Where `acle gate serve` listens.
listen: 127.0.0.1:8080

# Who may call what, with which arguments and how often:
# policy: policy.yaml

# What the manifest leaves to the operator:
# vars: { data: ./data }
# env: { LOG_LEVEL: info }

# One process for each set of paths (per-paths, the default), for each set of paths and endpoints
# (per-tool), for each call (per-call), or for all calls (shared):
# isolation: per-call
