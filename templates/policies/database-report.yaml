# yaml-language-server: $schema=../../schemas/provider-policy.schema.json
# Report on the orders of the caller's own tenant. A large report is high risk.
format: 1
id: database-report
version: 1
rules:
  - deny: true
    unless: { tool: run_report }
tools:
  run_report:
    - arguments:
        /table: { oneOf: [orders] }
        /tenant: { caller: tenant }
        /limit: { min: 1, max: 1000 }
      budget:
        - { calls: 3, per: lease }
        - { calls: 50, per: 1d }
    - risk: high
      unless: { arguments: { /limit: { max: 100 } } }
