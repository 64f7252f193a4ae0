format: 1
id: wrap-flows
version: 1
flows:
  - { after: { data: '*', untrusted: true }, only: [], else: ask, except: reads }
