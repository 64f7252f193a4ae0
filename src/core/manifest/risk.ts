import { oneOf } from '../json/shape.js';

const RISKS = ['low', 'medium', 'high'] as const;

export const Risk = oneOf(RISKS, 'How much authority and how fresh an appraisal a call needs.');
export type Risk = (typeof RISKS)[number];

export function higherRisk(a: Risk, b: Risk): Risk {
  return RISKS.indexOf(a) >= RISKS.indexOf(b) ? a : b;
}
