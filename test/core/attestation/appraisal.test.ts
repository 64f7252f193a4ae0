import { expect, test } from 'vitest';

import { type Appraisal, checkAssurance } from '../../../src/core/attestation/appraisal.js';
import { compileBoundary } from '../../../src/core/policy/compile.js';
import { intersectBoundaries } from '../../../src/core/policy/intersect.js';
import { callOf, DESK, outcome, policyOf } from '../../support/policy.js';

const DEMANDS = 'tools: { update: { evidence: tpm } }';
const ALLOWS = 'workload: { simulatedTpm: true }';
const BOTH = `${DEMANDS}\n${ALLOWS}`;

test.each([
  ['', '', 'ok'],
  ['', DEMANDS, 'assurance_too_low'],
  ['', BOTH, 'ok'],
  [DEMANDS, '', 'assurance_too_low'],
  [BOTH, '', 'ok'],
  [DEMANDS, BOTH, 'assurance_too_low'],
  [BOTH, DEMANDS, 'assurance_too_low'],
  [BOTH, BOTH, 'ok'],
])(
  'with Host policy %j and provider policy %j, a simulator is %s',
  async (asks, gives, expected) => {
    const [host, provider] = [await policyOf(asks, 'host'), await policyOf(gives)];
    const [asked, provided] = [host, provider].map((it) =>
      compileBoundary(it, DESK, callOf('update', { id: 'T-1' })),
    );
    const { assurance } = intersectBoundaries(asked, provided);
    const check = (simulatedTpm: boolean) => {
      const claims = {
        evidence: 'tpm',
        simulatedTpm,
        policy: provider.ref,
        workload: { confinement: 'full' },
      };
      return outcome(() => checkAssurance({ claims } as Appraisal, assurance, provider.ref));
    };
    expect([await check(true), await check(false)]).toEqual([expected, 'ok']);
  },
);

test("the rest of workload stays the provider's", async () => {
  const policy = policyOf('workload: { simulatedTpm: true, evidence: tpm }', 'host');
  await expect(policy).rejects.toThrow("Only a provider's policy has this");
});
