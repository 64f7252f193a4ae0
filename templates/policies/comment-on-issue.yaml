# yaml-language-server: $schema=../../schemas/provider-policy.schema.json
# Comment on one repository's issues: once, with the text that was just validated.
format: 1
id: comment-on-issue
version: 1
rules:
  - deny: true
    unless: { tool: [validate_comment, post_comment, retitle_issue] }
  - when: { tool: [validate_comment, post_comment, retitle_issue] }
    arguments:
      /issue: { pattern: 'acme/app#[1-9][0-9]*' }
tools:
  post_comment:
    arguments:
      /body: { minLength: 1, maxLength: 2000 }
    budget: { effects: { issue.comment: 10 }, per: 1h }
    receipt: true
workflows:
  comment: { steps: [validate_comment, post_comment], same: [/body], within: 10m }
