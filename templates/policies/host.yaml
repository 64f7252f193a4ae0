# yaml-language-server: $schema=../../schemas/host-policy.schema.json
# A Host's own terms, to use beside any provider policy here.
format: 1
id: careful-host
version: 1
rules:
  - when: { operation: [delete, admin] }
    approval: true
  - when: { operation: write }
    budget: { calls: 20, per: 1h }
  - when: { data: financial }
    receipt: true
