import { type Static, Type } from '@sinclair/typebox';

import { AcleError } from '../errors/errors.js';
import { type KeySet, TokenKind } from '../identity/jws.js';
import type { SigningKey } from '../identity/keys.js';
import { digestJson } from '../json/digest.js';
import type { Json } from '../json/json.js';
import { AnyJson, closed, Digest, oneOf } from '../json/shape.js';
import { Confinement, type EvidenceKind } from '../policy/boundary.js';

export const Isolation = oneOf(['shared', 'per-tool', 'per-call']);
export type Isolation = Static<typeof Isolation>;

/** What the gate measured of one instance. */
export const WorkloadClaims = closed({
  /** The manifest's name. */
  name: Type.String(),
  instance: Type.String(),
  manifest: Digest,
  /** The workload's digest. A remote server can't be measured, and has none. */
  code: Type.Optional(Digest),
  /** Covers command, dependencies, interpreter, paths and the names of variables. */
  launch: Digest,
  confinement: Confinement,
  isolation: Isolation,
  /** Under `shared`: tools with other paths run in other instances. */
  ownFiles: Type.Optional(Type.Literal(true)),
  /** The guards that policy set to `observe`. */
  relaxed: Type.Array(Type.String()),
});
export type WorkloadClaims = Static<typeof WorkloadClaims>;

/** The message from gate to Verifier. `proof` is whatever the kind's Attester made. */
export const Evidence = closed({
  kind: Type.String(),
  nonce: Type.String(),
  claims: WorkloadClaims,
  proof: AnyJson,
});
export type Evidence = Static<typeof Evidence>;

/** Reports facts on the gate's machine. It decides nothing. */
export interface Attester {
  readonly kind: Exclude<EvidenceKind, 'none'>;
  /** A proof over `binding`, which is {@link bindingOf} the nonce and the claims. */
  attest(binding: string): Promise<Json>;
}

export interface EvidenceChecker {
  readonly kind: Attester['kind'];
  /** @throws `workload_mismatch` unless a trusted attester made `proof` over `binding` */
  check(proof: Json, binding: string): Promise<{ simulatedTpm: boolean } | undefined>;
}

export interface Verifier {
  /** A nonce that is good for one piece of evidence. */
  challenge(): Promise<string>;
  /** A signed appraisal. Evidence that does not hold up is an error, not a verdict. */
  appraise(evidence: Evidence): Promise<string>;
}

/** One digest of the Verifier's nonce and every claim. */
export function bindingOf(nonce: string, claims: WorkloadClaims): string {
  return digestJson({ nonce, claims });
}

const SOFTWARE = new TokenKind(
  'acle-evidence+jwt',
  closed({ binding: Digest }),
  'evidence',
  'workload_mismatch',
);

/** Software evidence is the gate's own signed word. It is worth what the gate's machine is. */
export function softwareAttester(gateKey: SigningKey): Attester {
  return {
    kind: 'software',
    attest: (binding) => Promise.resolve(SOFTWARE.sign({ binding }, gateKey)),
  };
}

export function softwareChecker(gateKeys: KeySet): EvidenceChecker {
  const check = (proof: Json, binding: string): undefined => {
    if (SOFTWARE.verify(typeof proof === 'string' ? proof : '', gateKeys).binding !== binding) {
      throw new AcleError(
        'workload_mismatch',
        'The evidence is for other claims or another nonce.',
      );
    }
  };
  return {
    kind: 'software',
    check: (proof, binding) => Promise.resolve().then(() => check(proof, binding)),
  };
}
