format: 1
id: wrap
version: 1
guards:
  egress: observe
