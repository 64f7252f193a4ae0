import { type Static, Type } from '@sinclair/typebox';

import { AnyJson, AnyObject, closed, Digest, mapOf, oneOf } from '../json/shape.js';
import { intersectEndpoints } from '../manifest/endpoint.js';
import { higherRisk, Operation, Risk } from '../manifest/format.js';

/** Both lists run from the weakest to the strongest. */
const EVIDENCE = ['none', 'software', 'tpm'] as const;
const CONFINEMENT = ['none', 'partial', 'full'] as const;

export const EvidenceKind = oneOf(EVIDENCE);
export type EvidenceKind = (typeof EVIDENCE)[number];

/** `partial` blocks as `full` does but lacks a layer, such as the one that names every attempt. */
export const Confinement = oneOf(CONFINEMENT);
export type Confinement = (typeof CONFINEMENT)[number];

export const GuardMode = oneOf(['enforce', 'observe']);
export type GuardMode = 'enforce' | 'observe';

export function evidenceMeets(actual: EvidenceKind, needed: EvidenceKind): boolean {
  return EVIDENCE.indexOf(actual) >= EVIDENCE.indexOf(needed);
}

export function confinementMeets(actual: Confinement, needed: Confinement): boolean {
  return CONFINEMENT.indexOf(actual) >= CONFINEMENT.indexOf(needed);
}

/** Names one version of one policy. */
export const PolicyRef = closed({
  id: Type.String({ pattern: '^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$' }),
  version: Type.Integer({ minimum: 0, maximum: Number.MAX_SAFE_INTEGER }),
  digest: Digest,
});
export type PolicyRef = Static<typeof PolicyRef>;

/** Where a term comes from, in words that a denial can quote. */
const Rule = Type.String({ maxLength: 2000 });

/** Starts with `host:` or `provider:`. Only the provider's own boundary can bring in the latter. */
const Key = Type.String({ pattern: '^(host|provider):[!-~]{1,300}$' });

/** The longest that the ledger is asked to remember anything. */
export const MAX_WINDOW_MS = 366 * 86_400_000;
/** The longest that a flow can count a mark. */
export const LONGEST_MARK_MS = 30 * 86_400_000;
const Window = Type.Integer({ minimum: 1, maximum: MAX_WINDOW_MS });
const Count = Type.Integer({ minimum: 0, maximum: Number.MAX_SAFE_INTEGER });

const ArgumentBound = closed({
  pointer: Type.String({ pattern: '^/', maxLength: 1000 }),
  bound: AnyObject,
  rule: Rule,
});
export type ArgumentBound = Static<typeof ArgumentBound>;

/** A draw on one principal's allowance over a sliding window. */
const Charge = closed({
  /** Tells this allowance from the principal's others. */
  key: Key,
  amount: Count,
  limit: Count,
  windowMs: Window,
  /** Set if request rules name this effect. A gate that sees them draws for each request. */
  effect: Type.Optional(Type.String()),
  rule: Rule,
});
export type Charge = Static<typeof Charge>;

/** A call's place in one workflow. */
const Step = closed({
  workflow: Key,
  index: Type.Integer({ minimum: 0 }),
  steps: Type.Array(Type.String()),
  /** Covers the arguments that every step must share. */
  same: Digest,
  /** What the workflow runs on. Absent unless the manifest names an object for every step. */
  object: Type.Optional(AnyJson),
  /** How long the next step may wait. */
  withinMs: Window,
  rule: Rule,
});
export type Step = Static<typeof Step>;

/** The rule that set each term. A term that is not here is the manifest's or its risk class's. */
const Reasons = Type.Partial(
  closed({
    risk: Rule,
    exact: Rule,
    calls: Rule,
    downstream: Rule,
    receipt: Rule,
    lifetime: Rule,
    evidence: Rule,
    confinement: Rule,
    freshness: Rule,
  }),
);
export type Reasons = Static<typeof Reasons>;

/** All that one call may do (the paper's equation 1). It travels in lease requests and leases. */
export const Boundary = closed({
  tool: Type.String(),
  operation: Operation,
  risk: Risk,
  /** The value of the argument that the manifest names as the tool's object. */
  object: Type.Optional(closed({ pointer: Type.String(), value: Type.Optional(AnyJson) })),
  /** Every one must hold. */
  bounds: Type.Array(ArgumentBound),
  /** If present, the digest of the only arguments allowed, and the lease is good for one call. */
  exact: Type.Optional(Digest),
  /** The tool's own endpoints that are open to this call. */
  downstream: Type.Array(Type.String()),
  effects: mapOf(Type.Integer({ minimum: 0 })),
  /** How many calls one lease admits. */
  calls: Type.Integer({ minimum: 1 }),
  charges: Type.Array(Charge),
  steps: Type.Array(Step),
  /** The rule by which each owner demands a person's yes. */
  approval: closed({ host: Type.Optional(Rule), provider: Type.Optional(Rule) }),
  receipt: Type.Boolean(),
  lifetimeMs: Type.Integer({ minimum: 1 }),
  assurance: closed({
    evidence: EvidenceKind,
    /** Every policy that demands `tpm` takes a simulator for one. */
    simulatedTpm: Type.Optional(Type.Literal(true)),
    confinement: Confinement,
    freshnessMs: Type.Integer({ minimum: 0 }),
  }),
  why: Type.Optional(Reasons),
});
export type Boundary = Static<typeof Boundary>;

/** Whether a call may change what it acts on, and so interrupts a workflow on that object. */
export function isChange({ operation, effects }: Boundary): boolean {
  return operation !== 'read' || Object.values(effects).some((count) => count > 0);
}

/** A reusable lease ends by its lifetime long before this. */
export const MANY_CALLS = 1_000_000;

/** What each risk class gets unless a policy asks for less. */
export const RISK_TABLE = {
  low: { calls: MANY_CALLS, lifetime: 60_000, freshness: 60_000, receipt: false },
  medium: { calls: MANY_CALLS, lifetime: 60_000, freshness: 5000, receipt: false },
  high: { calls: 1, lifetime: 30_000, freshness: 200, receipt: true },
} as const satisfies Record<Risk, Limits>;

/** The terms of a boundary that have a single value. Times are in milliseconds. */
export interface Limits {
  readonly risk?: Risk;
  readonly calls?: number;
  readonly downstream?: readonly string[];
  readonly receipt?: boolean;
  readonly lifetime?: number;
  readonly evidence?: EvidenceKind;
  readonly confinement?: Confinement;
  readonly freshness?: number;
}

type Blame = (term: keyof Reasons) => string | undefined;

/** Takes the stricter of each term into a boundary under construction, and notes whose it was. */
export function narrow(draft: Boundary, limits: Limits, blame: Blame): void {
  const { risk, calls, downstream, receipt, lifetime, evidence, confinement, freshness } = limits;
  const { assurance } = draft;
  const takes = (term: keyof Reasons, stricter: boolean): boolean => {
    if (stricter) noteReason(draft, term, blame(term));
    return stricter;
  };
  if (risk && takes('risk', higherRisk(draft.risk, risk) !== draft.risk)) draft.risk = risk;
  if (calls !== undefined && takes('calls', calls < draft.calls)) draft.calls = calls;
  if (receipt && takes('receipt', !draft.receipt)) draft.receipt = true;
  if (lifetime !== undefined && takes('lifetime', lifetime < draft.lifetimeMs)) {
    draft.lifetimeMs = lifetime;
  }
  if (freshness !== undefined && takes('freshness', freshness < assurance.freshnessMs)) {
    assurance.freshnessMs = freshness;
  }
  if (evidence && takes('evidence', !evidenceMeets(assurance.evidence, evidence))) {
    assurance.evidence = evidence;
  }
  if (confinement && takes('confinement', !confinementMeets(assurance.confinement, confinement))) {
    assurance.confinement = confinement;
  }
  if (downstream && draft.downstream.some((endpoint) => !downstream.includes(endpoint))) {
    const open = intersectEndpoints(draft.downstream, downstream);
    const closes = draft.downstream.some((endpoint) => !open.includes(endpoint));
    if (takes('downstream', closes)) draft.downstream = open;
  }
}

/** Holds a boundary to its risk class's row. */
export function applyRiskTable(draft: Boundary): void {
  narrow(draft, RISK_TABLE[draft.risk], () => draft.why?.risk);
}

export function noteReason(draft: Boundary, term: keyof Reasons, rule: string | undefined): void {
  if (rule !== undefined || draft.why?.[term] !== undefined) {
    draft.why = { ...draft.why, [term]: rule };
  }
}

/**
 * Why a value is not known to be within a bound. A bound refuses either kind. A condition tells
 * them apart, since a value that can't be read for certain must not slip past a rule.
 */
export interface Breach {
  /** Completes "The value …". */
  readonly reason: string;
  /** False if the server might still take the value for one that is within the bound. */
  readonly certain: boolean;
}

export function outside(reason: string): Breach {
  return { reason, certain: true };
}

export function doubtful(reason: string): Breach {
  return { reason, certain: false };
}
