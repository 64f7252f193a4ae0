import { oneOf } from '../json/shape.js';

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
