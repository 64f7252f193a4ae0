format: 1
id: desk
version: 3
workload: { evidence: software, confinement: partial, freshness: 30s }
guards:
  scan: redact
  risks: { low: { output: observe } }
  tools: { read: { waive: [credential.jwt] } }
methods: [vendor/stats]
rules:
  - when: { operation: admin }
    unless: { group: admins }
    deny: true
tools:
  read:
    arguments:
      /paths/*: { under: [/srv/shared, /srv/home/$subject], optional: true }
  update:
    - arguments:
        /id: { pattern: 'T-[0-9]+' }
        /amount: { min: 0, max: 9007199254740993 }
        /force: { absent: true }
      budget:
        - { calls: 5, effects: { ticket.update: 8 }, per: 1h }
        - { calls: 1, per: lease }
      endpoints: [api.desk.test:443]
      receipt: true
      lifetime: 10s
    - when: { arguments: { /amount: { min: 1000 } } }
      risk: high
      approval: true
workflows:
  change: { steps: [validate, update], same: [/body], within: 10m }
