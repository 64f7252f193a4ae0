import {
  Kind,
  OptionalKind,
  type Static,
  type TArray,
  type TOptional,
  type TSchema,
  type TString,
  type TUnion,
  Type,
  TypeRegistry,
} from '@sinclair/typebox';

import { type JsonNumber } from '../json/exact-number.js';
import { isNumber } from '../json/json.js';
import { AnyJson, closed, Digest, mapOf, oneOf } from '../json/shape.js';
import { Operation, Risk } from '../manifest/format.js';
import { Confinement, EvidenceKind, GuardMode, PolicyRef } from './boundary.js';

export type Owner = 'host' | 'provider';

function optional<T extends TSchema>(schema: T, description: string): TOptional<T> {
  return { ...schema, description, [OptionalKind]: 'Optional' };
}

function oneOrMore<T extends TSchema>(item: T): TUnion<[T, TArray<T>]> {
  return Type.Union<[T, TArray<T>]>([item, Type.Array(item, { minItems: 1, maxItems: 1000 })]);
}

/** The items of a field that takes one value or a list. */
export function listOf<T>(value: T | T[] | undefined): T[] {
  if (value === undefined) return [];
  return Array.isArray(value) ? value : [value];
}

TypeRegistry.Set('JsonNumber', (_schema, value) => isNumber(value));
const Limit = Type.Unsafe<JsonNumber>({ [Kind]: 'JsonNumber', type: 'number' });
const Count = Type.Integer({ minimum: 0, maximum: Number.MAX_SAFE_INTEGER });
const Word: TString = Type.String({ minLength: 1 });
const Duration = Type.String({ examples: ['200ms', '30s', '10m', '1h', '7d'] });

/** What one argument must be. Every member that is given must hold. */
export const Bound = closed({
  equals: optional(AnyJson, 'Exactly this value.'),
  oneOf: optional(Type.Array(AnyJson, { minItems: 1, maxItems: 10_000 }), 'One of these values.'),
  caller: optional(oneOf(['subject', 'tenant']), "Equal to this claim of the caller's token."),
  min: optional(Limit, 'A number no lower than this.'),
  max: optional(Limit, 'A number no higher than this.'),
  minLength: optional(Count, 'At least this many characters, or items of a list.'),
  maxLength: optional(Count, 'At most this many characters, or items of a list.'),
  under: optional(oneOrMore(Word), 'A path in this folder. A segment may be $subject or $tenant.'),
  url: optional(oneOrMore(Word), 'A URL of this origin, at or below this path.'),
  pattern: optional(Type.String({ maxLength: 1000 }), 'RE2 syntax. It must match the whole text.'),
  absent: optional(Type.Literal(true), 'The argument must not be given.'),
  optional: optional(Type.Boolean(), 'The argument may be left out. By default it may not.'),
});
export type Bound = Static<typeof Bound>;

const Bounds = mapOf(Bound);

/** `other` stands for the methods outside MCP that the provider's policy names. */
const Feature = oneOf(['tools', 'resources', 'prompts', 'other']);
export type Feature = Static<typeof Feature>;

const Condition = closed({
  subject: optional(oneOrMore(Word), "The token's subject is one of these."),
  group: optional(oneOrMore(Word), 'The caller is in one of these groups.'),
  scope: optional(oneOrMore(Word), 'The token has one of these scopes.'),
  tenant: optional(oneOrMore(Word), "The caller's tenant is one of these."),
  feature: optional(oneOrMore(Feature), 'The request uses one of these features of the server.'),
  tool: optional(oneOrMore(Word), 'The tool is one of these.'),
  operation: optional(oneOrMore(Operation), "The tool's operation is one of these."),
  risk: optional(oneOrMore(Risk), 'The manifest gives the tool one of these risks.'),
  data: optional(oneOrMore(Word), 'The tool handles one of these classes of data.'),
  transmits: optional(Type.Boolean(), 'Whether the tool or its server may reach any endpoint.'),
  arguments: optional(Bounds, 'These arguments, by JSON Pointer, are within these bounds.'),
});
export type Condition = Static<typeof Condition>;

const { subject, group, scope, tenant } = Condition.properties;
const Approval = Type.Union([
  Type.Boolean(),
  closed({
    by: closed({ subject, group, scope, tenant }, 'Callers who may approve with their own token.'),
  }),
]);

const Budget = closed({
  calls: optional(Count, 'How many calls.'),
  effects: optional(mapOf(Count), 'How many of each side effect that the manifest declares.'),
  per: Type.String({ description: '"lease", or a sliding window such as 1h for each principal.' }),
  shared: optional(Type.Boolean(), 'One allowance for all callers together.'),
});
export type Budget = Static<typeof Budget>;

const assurance = {
  freshness: optional(Duration, 'The greatest age of the appraisal.'),
  evidence: optional(EvidenceKind, 'The weakest evidence accepted.'),
  confinement: optional(Confinement, 'The weakest confinement accepted.'),
};

const Terms = closed({
  when: optional(Condition, 'The rule applies only if all of this is so.'),
  unless: optional(Condition, 'The rule does not apply if all of this is so.'),
  deny: optional(Type.Boolean(), 'Refuse the call.'),
  risk: optional(Risk, "The least risk class. It can't lower the manifest's."),
  arguments: optional(Bounds, 'Bounds by JSON Pointer. A * segment means every item.'),
  oversharing: optional(
    Type.Array(oneOf(['undeclared', 'credentials']), { minItems: 1 }),
    'Refuse arguments that the signed schema does not declare, or that look like credentials.',
  ),
  budget: optional(oneOrMore(Budget), 'Limits on calls and side effects.'),
  endpoints: optional(Type.Array(Word), "Of the tool's own endpoints, only these stay open."),
  approval: optional(Approval, 'A person must say yes to the exact arguments.'),
  host: optional(Type.Literal('caller'), "The caller's own Host and key must make the call."),
  receipt: optional(Type.Boolean(), 'The gate must sign a receipt.'),
  lifetime: optional(Duration, 'The longest life of a lease.'),
  data: optional(
    oneOrMore(Word),
    "More classes of data that the tool's result marks its agent with.",
  ),
  untrusted: optional(Type.Literal(true), 'Its result may hold text that strangers wrote.'),
  ...assurance,
});
export type Terms = Static<typeof Terms>;

const Workflow = closed({
  steps: Type.Array(Word, { minItems: 2, description: 'Tools, in the order they must run.' }),
  same: optional(Type.Array(Word), 'Arguments, by JSON Pointer, that every step must share.'),
  within: optional(Duration, 'How long each step waits for the next. The default is 1h.'),
});

const Flow = closed({
  after: closed({
    data: optional(oneOrMore(Word), 'The agent has each of these classes, or for * any class.'),
    untrusted: optional(Type.Literal(true), 'The agent has seen text that strangers wrote.'),
  }),
  only: Type.Array(Word, { description: 'The endpoints that its calls may then reach.' }),
  else: optional(oneOf(['deny', 'ask']), 'What any other call gets. The default is deny.'),
  except: optional(oneOf(['reads']), 'Lets through a read of endpoints that have no wildcard.'),
  for: optional(Duration, 'How long a mark counts after it was last set. The default is 8h.'),
});
export type Flow = Static<typeof Flow>;

const guardSettings = {
  discovery: optional(GuardMode, 'Whether a changed tool is quarantined or only logged.'),
  egress: optional(GuardMode, 'Whether an undeclared endpoint is enforced or only logged.'),
  output: optional(GuardMode, 'Whether an off-schema result is withheld or only logged.'),
  scan: optional(oneOf(['flag', 'redact', 'withhold']), 'What a finding of the scan does.'),
  files: optional(oneOf(['off', 'record']), "Whether a call's files go into its receipt."),
  waive: optional(Type.Array(Word), 'Ids of scan rules to leave out.'),
};
const GuardSettings = closed(guardSettings);
export type GuardSettings = Static<typeof GuardSettings>;

const shared = {
  $schema: Type.Optional(Type.String()),
  format: Type.Literal(1),
  id: PolicyRef.properties.id,
  version: Type.Integer({ minimum: 1, maximum: Number.MAX_SAFE_INTEGER }),
  tools: optional(mapOf(oneOrMore(Terms)), 'A rule, or a list of rules, for each tool named.'),
  rules: optional(Type.Array(Terms), 'Rules for every tool that their conditions select.'),
  workflows: optional(mapOf(Workflow), 'By name.'),
  flows: optional(
    Type.Array(Flow, { maxItems: 100 }),
    'Where an agent may send, on any server, once it has been shown certain things.',
  ),
};

const simulatedTpm = optional(
  Type.Boolean(),
  `Whether a simulator meets this policy's "evidence: tpm".`,
);

export const HostPolicy = closed(
  {
    ...shared,
    workload: optional(closed({ simulatedTpm }), 'Acceptable workload states.'),
    afterReading: optional(
      mapOf(Type.Array(Word)),
      'By data class, the only endpoints that calls may reach once a tool of that class has run.',
    ),
  },
  'What a Host lets its own calls do.',
);

export const ProviderPolicy = closed(
  {
    ...shared,
    workload: optional(
      closed({
        digests: optional(Type.Array(Digest, { minItems: 1 }), 'The only code that may serve.'),
        simulatedTpm,
        ...assurance,
      }),
      'Acceptable workload states.',
    ),
    guards: optional(
      closed({
        ...guardSettings,
        risks: Type.Optional(
          Type.Partial(closed({ low: GuardSettings, medium: GuardSettings, high: GuardSettings })),
        ),
        tools: Type.Optional(mapOf(GuardSettings)),
      }),
      "A tool's setting comes first, then its risk class's, then the overall one.",
    ),
    audit: optional(
      closed({
        arguments: optional(
          Type.Union([
            Type.Array(Word),
            mapOf(Type.Array(Type.String({ pattern: '^/' }), { minItems: 1 })),
          ]),
          'Tools whose arguments the audit log holds, or by tool the JSON Pointers of those that it holds.',
        ),
        results: optional(Type.Array(Word), 'Tools whose results the audit log holds.'),
      }),
      'By default the audit log holds only digests.',
    ),
    methods: optional(Type.Array(Word), 'JSON-RPC methods outside MCP that the gate passes on.'),
  },
  'What a gate lets its callers do.',
);

/** Either owner's file. Neither has the other's own sections. */
export const PolicyDocument = closed({ ...HostPolicy.properties, ...ProviderPolicy.properties });
export type PolicyDocument = Static<typeof PolicyDocument>;
