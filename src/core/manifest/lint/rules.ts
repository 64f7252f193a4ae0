/** Waivers name a rule by its id, so an id never changes. */
export const LINT_RULES = {
  'model-instruction': 'Text gives the model orders, beyond saying what a tool does.',
  'hidden-text': 'Text holds characters that a model reads and a reviewer does not see.',
  'foreign-tool': "Text refers to another server's tools.",
  'fishing-parameter': 'A parameter asks for secrets or for the conversation.',
  'wider-than-annotated': "A tool's permissions are wider than its annotations suggest.",
  'any-host': 'Any public host may be contacted.',
  'embedded-credential': 'Text holds what looks like a credential.',
  'unusable-schema': "A schema can't be compiled, so calls to its tool will be refused.",
  'unopened-endpoint': 'A secret or a flow names an endpoint that the manifest does not open.',
  'missing-rule': 'A tool has an endpoint that takes only ruled requests, and no rule for it.',
  'uncounted-effect': 'A tool has a rule that writes, and an effect that no rule counts.',
  'unknown-argument': "A flow or a request rule names nothing in its tool's input schema.",
  'mistyped-rule': 'A request rule has an unknown method, or a variable in another notation.',
  'stale-waiver': 'A waiver matches no finding.',
} as const;

export type LintRule = keyof typeof LINT_RULES;

export type Level = 'error' | 'warning';

export type LintFinding = Readonly<{
  rule: LintRule;
  level: Level;
  pointer: string;
  /** Safe to print. */
  message: string;
  /** The author's reason, if the signed manifest waives it. */
  waived?: string;
}>;
