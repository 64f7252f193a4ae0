import { type Static, Type } from '@sinclair/typebox';

import { AnyJson, AnyObject, closed, Digest, mapOf } from '../base/shape.js';
import { Operation } from '../manifest/format.js';
import { Risk } from '../manifest/risk.js';
import { Confinement, EvidenceKind } from './assurance.js';

/** Names one version of one policy. */
export const PolicyRef = closed({ id: Type.String(), version: Type.Integer(), digest: Digest });
export type PolicyRef = Static<typeof PolicyRef>;

/** Where a term comes from, in words that a denial can quote. */
const Rule = Type.String();

const ArgumentBound = closed({ pointer: Type.String(), bound: AnyObject, rule: Rule });

/** A draw on one principal's allowance over a sliding window. */
const Charge = closed({
  /** Tells this allowance from the principal's others. */
  key: Type.String(),
  amount: Type.Integer({ minimum: 0 }),
  limit: Type.Integer({ minimum: 0 }),
  windowMs: Type.Integer({ minimum: 1 }),
  rule: Rule,
});

/** A call's place in one workflow. */
const Step = closed({
  workflow: Type.String(),
  index: Type.Integer({ minimum: 0 }),
  steps: Type.Array(Type.String()),
  /** Covers the arguments that every step must share. */
  same: Digest,
  rule: Rule,
});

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
    confinement: Confinement,
    freshnessMs: Type.Integer({ minimum: 0 }),
  }),
});
export type Boundary = Static<typeof Boundary>;
