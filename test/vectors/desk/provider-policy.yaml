format: 1
id: desk
version: 2
workload: { digests: ['sha256:4745fb5c4c00b7e4d689ff05b63a6d8364110b1c71554feffa1305eb211beb75'], evidence: software, confinement: partial, freshness: 30s }
guards:
  discovery: enforce
  egress: enforce
  output: enforce
  scan: redact
  files: record
  waive: [credential.jwt]
  risks:
    low: { output: observe, files: 'off' }
    medium: { scan: flag }
    high: { scan: withhold }
  tools:
    quiet: { discovery: observe, egress: observe, waive: [] }
audit: { arguments: [lookup], results: [lookup] }
methods: [vendor/stats]
rules:
  - { receipt: true }
  - { oversharing: [undeclared, credentials], unless: { tool: quiet } }
  - when: { data: pii, transmits: true, operation: [read], risk: [low, medium] }
    freshness: 2s
    evidence: software
    confinement: partial
tools:
  comment:
    arguments:
      /issue: { min: 1, max: 999 }
      /text: { minLength: 1, maxLength: 200 }
    budget: { effects: { comment.create: 10 }, per: 1h }
    endpoints: [stats.test:443]
  bulk:
    - { approval: true, lifetime: 10s, budget: [{ calls: 1, per: lease }] }
    - { deny: true, unless: { group: editors, scope: [bulk], tenant: acme } }
  quiet:
    when: { subject: [guest] }
    risk: high
    arguments:
      /text: { caller: subject }
workflows:
  answer: { steps: [lookup, comment], same: [/issue], within: 10m }
