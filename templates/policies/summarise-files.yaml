# yaml-language-server: $schema=../../schemas/provider-policy.schema.json
# Summarise up to 20 files of one folder, and do nothing else.
format: 1
id: summarise-files
version: 1
rules:
  - deny: true
    unless: { tool: summarise_files }
tools:
  summarise_files:
    arguments:
      /paths: { maxLength: 20 }
      /paths/*: { under: /srv/docs }
    budget: { calls: 100, per: 1h }
