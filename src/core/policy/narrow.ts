import { intersectEndpoints } from '../manifest/endpoint.js';
import { higherRisk, type Risk } from '../manifest/risk.js';
import {
  type Confinement,
  confinementMeets,
  type EvidenceKind,
  evidenceMeets,
} from './assurance.js';
import type { Boundary, Reasons } from './boundary.js';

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
