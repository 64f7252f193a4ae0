import { admit, authenticate } from '../../src/core/admission/admit.js';
import type { Serving, Trust } from '../../src/core/admission/context.js';
import { LocalIssuer } from '../../src/core/admission/issue-lease.js';
import { Appraiser } from '../../src/core/attestation/appraisal.js';
import {
  softwareAttester,
  softwareChecker,
  type WorkloadClaims,
} from '../../src/core/attestation/evidence.js';
import { LocalVerifier } from '../../src/core/attestation/verifier.js';
import { builtInAuthority, type Grant, mintToken } from '../../src/core/identity/authority.js';
import { keySet } from '../../src/core/identity/jws.js';
import { generateKey, type SigningKey } from '../../src/core/identity/keys.js';
import { makeProof, type ProofSubject } from '../../src/core/identity/proof.js';
import { digestJson, randomId } from '../../src/core/json/digest.js';
import type { JsonObject } from '../../src/core/json/json.js';
import { type Application, LEASE, type LeaseClaims } from '../../src/core/lease/lease.js';
import { openEmbeddedLedger } from '../../src/core/ledger/embedded.js';
import { ToolSchemas } from '../../src/core/manifest/tool-schemas.js';
import { compileBoundary } from '../../src/core/policy/compile.js';
import { Home } from '../../src/core/storage/home.js';
import { onTestFinished } from 'vitest';

import { GateFlows } from '../../gate-runtime/calls/flows.js';
import { scratch } from './cli.js';
import { signedManifest } from './manifests.js';
import { DESK, policyOf } from './policy.js';

export const GATE = 'https://gate.test/mcp';

const { verified: signed } = await signedManifest(DESK);
export const KEYS = {
  authority: await generateKey(),
  gate: await generateKey(),
  verifier: await generateKey(),
  issuer: await generateKey(),
  host: await generateKey(),
  stranger: await generateKey(),
};

export interface Presenting {
  lease?: string;
  token?: string;
  scheme?: string;
  manifest?: string;
  /** A proof to present as it is, or `null` for none. */
  proof?: string | null;
  key?: SigningKey;
  /** Changes to what the proof covers. */
  covering?: Partial<ProofSubject>;
}

/**
 * The real authority, Verifier, Issuer, ledger and admission for {@link DESK}, on a clock that the
 * test moves. The instance is a stand-in with no process behind it.
 */
export async function openDesk(providerRules = '', hostRules = '') {
  const world = {
    now: 1_800_000_000_000,
    provider: await policyOf(providerRules),
    host: await policyOf(hostRules, 'host'),
    appraisals: 0,
    alive: true,
    unchanged: true,
    drift: undefined as Error | undefined,
    claims: {
      ...{ name: DESK.name, instance: randomId(), manifest: signed.digest, relaxed: [] },
      ...{ code: digestJson('code'), launch: digestJson('launch') },
      ...{ confinement: 'full', isolation: 'shared' },
    } as WorkloadClaims,
  };
  const [clock, policy] = [() => world.now, () => world.provider];
  const ledger = await openEmbeddedLedger(await Home.open(scratch()), clock);
  onTestFinished(() => ledger.close());

  const authority = builtInAuthority(KEYS.authority, [GATE], clock);
  const checkers = [softwareChecker(keySet(KEYS.gate))];
  const verifier = new LocalVerifier({ key: KEYS.verifier, checkers, policy, clock });
  const verifierKeys = keySet(KEYS.verifier);
  const attestation = { attester: softwareAttester(KEYS.gate), verifier, verifierKeys, clock };
  const appraiser = new Appraiser(() => ((world.appraisals += 1), world.claims), attestation);
  const issuerKeys = new Map([[KEYS.issuer.id, KEYS.issuer]]);
  const trust: { -readonly [K in keyof Trust]: Trust[K] } = {
    ...{ urls: [GATE], authority, issuerKeys, signed, policy, ledger, clock },
    ...{ schemas: new ToolSchemas(DESK), proofWindowMs: 60_000 },
    flows: async () => flows,
  };
  const flows = new GateFlows(trust, { isConfined: true, agent: undefined });
  const instance: Serving = {
    id: world.claims.instance,
    isUnchanged: () => world.unchanged,
    appraisal: (maxAgeMs, arrivedAt) => appraiser.fresh(maxAgeMs, arrivedAt),
    checkUnredacted: () => undefined,
    definitionOf: async (tool) =>
      world.drift ? Promise.reject(world.drift) : DESK.tools[tool]!.definition,
  };
  const instances = {
    leased: (id: string) => (world.alive && id === instance.id ? instance : undefined),
    obtain: async () => instance,
  };

  const tokenFor = (grant: Partial<Grant> = {}, key = KEYS.authority) =>
    mintToken({ audience: GATE, subject: 'ana', lifetimeSeconds: 3600, ...grant }, key, world.now);
  const token = tokenFor();

  async function application(name: string, args: JsonObject): Promise<Application> {
    const { principal } = await authority.verify(token);
    const call = { tool: name, arguments: args, principal };
    const boundary = compileBoundary(world.host, DESK, call);
    const request = { name, arguments: args, boundary, policy: world.host.ref, confirmed: false };
    const { jws: appraisal } = await appraiser.fresh(0, world.now);
    return { request, token, sender: KEYS.host.id, appraisal, after: [], approved: false };
  }

  const issue = (applied: Application) =>
    new LocalIssuer({
      ...{ key: KEYS.issuer, audience: GATE, authority: trust.authority },
      ...{ verifierKeys, signed, policy, clock },
    }).issue(applied);

  /** What the gate would have read from a request, up to and with step 1. */
  async function arrive(tool: string, args: JsonObject, how: Presenting = {}) {
    const { lease, key = KEYS.host, scheme = 'Bearer', manifest } = how;
    const body = Buffer.from(JSON.stringify({ tool, args }));
    const subject = { method: 'POST', url: GATE, token: how.token ?? token, lease, body };
    const made = makeProof({ ...subject, ...how.covering }, key, world.now);
    const proof = how.proof === null ? undefined : (how.proof ?? made);
    const credentials = { method: 'POST', authorization: `${scheme} ${subject.token}`, proof };
    const call = { tool, arguments: args, body, lease, manifest, arrivedAt: world.now };
    return { caller: await authenticate(credentials, trust), call, proof };
  }

  return {
    ...{ world, trust, ledger, issuerKeys, appraiser, instance, token, tokenFor },
    ...{ application, issue, arrive },
    lease: async (tool: string, args: JsonObject, changes: Partial<Application> = {}) =>
      issue({ ...(await application(tool, args)), ...changes }),
    async present(tool: string, args: JsonObject, how?: Presenting) {
      const { caller, call } = await arrive(tool, args, how);
      return admit(caller, call, instances, trust);
    },
  };
}

/** A lease with other claims, signed as the Issuer would sign it. */
export function reissued(lease: string, changes: Partial<LeaseClaims>, key = KEYS.issuer) {
  return LEASE.sign({ ...LEASE.peek(lease), ...changes }, key);
}
