# yaml-language-server: $schema=../../schemas/provider-policy.schema.json
# Anyone may look at staging. Production is for the sre group, on a freshly appraised workload.
format: 1
id: cluster-status
version: 1
rules:
  - deny: true
    unless: { tool: cluster_status }
tools:
  cluster_status:
    - arguments:
        /namespace: { oneOf: [staging, production] }
    - when: { arguments: { /namespace: { equals: production } } }
      unless: { group: sre }
      deny: true
    - when: { arguments: { /namespace: { equals: production } } }
      risk: medium
      freshness: 1s
      receipt: true
