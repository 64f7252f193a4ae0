format: 1
id: agent
version: 1
afterReading:
  pii: [api.test:443, stats.test:443]
rules:
  - { oversharing: [credentials] }
tools:
  comment:
    arguments:
      /issue: { oneOf: [17, 18] }
      /steps/*/url: { url: ['https://api.test/issues', 'https://stats.test'], optional: true }
      /steps/*/path: { under: /srv/desk/data, optional: true }
  bulk:
    arguments:
      /issue: { equals: 3 }
      /text: { absent: true }
  quiet:
    when: { arguments: { /text: { pattern: 'draft.*' } } }
    approval: true
