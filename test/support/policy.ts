import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { AcleError } from '../../src/core/errors/errors.js';
import { type Principal, principalId } from '../../src/core/identity/access-token.js';
import { randomId } from '../../src/core/json/digest.js';
import type { JsonObject } from '../../src/core/json/json.js';
import type { Ledger } from '../../src/core/ledger/ledger.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import type { Clock } from '../../src/core/platform/clock.js';
import { checkBoundary } from '../../src/core/policy/bounds.js';
import { compileBoundary } from '../../src/core/policy/compile.js';
import type { Call } from '../../src/core/policy/conditions.js';
import { intersectBoundaries } from '../../src/core/policy/intersect.js';
import { loadPolicy, type Owner, type Policy } from '../../src/core/policy/load.js';
import { scratch } from './cli.js';

function definition(name: string, properties: object) {
  return { name, inputSchema: { type: 'object', properties } };
}

const text = { type: 'string' };

/** A server with one tool of each kind that policies treat differently. */
export const DESK = {
  format: 1,
  name: 'com.example/desk',
  version: '1.0.0',
  tools: {
    read: {
      definition: definition('read', { path: text, paths: { type: 'array', items: text } }),
      risk: 'low',
      object: '/path',
    },
    validate: {
      definition: definition('validate', { id: text, body: text }),
      risk: 'low',
      operation: 'read',
      object: '/id',
    },
    review: {
      definition: definition('review', { id: text, body: text }),
      risk: 'low',
      operation: 'read',
      object: '/id',
    },
    update: {
      definition: definition('update', {
        id: text,
        body: text,
        tenant: text,
        amount: { type: 'number' },
        force: { type: 'boolean' },
        any: {},
      }),
      risk: 'medium',
      operation: 'write',
      object: '/id',
      data: ['financial'],
      endpoints: ['*.desk.test:443', 'mail.test:25'],
      effects: { 'ticket.update': 2 },
    },
    retitle: {
      definition: definition('retitle', { id: text }),
      risk: 'medium',
      operation: 'write',
      object: '/id',
    },
    purge: { definition: definition('purge', {}), risk: 'high', operation: 'admin' },
  },
} as Manifest;

export function caller(subject: string, claims: Partial<Principal> = {}): Principal {
  const issuer = 'https://login.test';
  return { id: principalId(issuer, subject), issuer, subject, scopes: [], groups: [], ...claims };
}

const folder = scratch();

/** Loads a policy from a file whose first three lines are `format`, `id` and `version`. */
export function policyOf(body: string, owner: Owner = 'provider', manifest = DESK) {
  const path = join(folder, `${owner}.yaml`);
  writeFileSync(path, `format: 1\nid: desk\nversion: 1\n${body}\n`);
  return loadPolicy(path, owner, manifest);
}

/** The error that some work must fail with. */
export async function refusal(work: () => unknown): Promise<AcleError> {
  try {
    await work();
  } catch (error) {
    return error as AcleError;
  }
  throw new Error('It was not refused.');
}

/**
 * The policy and ledger half of a Host, an Issuer and a gate, in the order that they use it. It
 * stands in for them, with no tokens, keys or workload.
 */
export class PolicyPath {
  constructor(
    readonly manifest: Manifest,
    readonly policies: { host: Policy; provider: Policy },
    readonly ledger: Ledger,
    readonly clock: Clock = Date.now,
  ) {}

  async issue(call: Call) {
    const { manifest, policies } = this;
    const asked = compileBoundary(policies.host, manifest, call);
    const boundary = intersectBoundaries(asked, compileBoundary(policies.provider, manifest, call));
    checkBoundary(boundary, call.tool, call.arguments);
    const scope = { server: manifest.name, principal: call.principal.id };
    const after = await this.ledger.progress({ ...scope, boundary });
    return { boundary, id: randomId(), expiresAt: this.clock() + boundary.lifetimeMs, after };
  }

  async admit(call: Call, { boundary: leased, ...lease }: Awaited<ReturnType<this['issue']>>) {
    checkBoundary(leased, call.tool, call.arguments);
    const provided = compileBoundary(this.policies.provider, this.manifest, call);
    const boundary = intersectBoundaries(leased, provided);
    checkBoundary(boundary, call.tool, call.arguments);
    const scope = { server: this.manifest.name, principal: call.principal.id };
    const claim = { ...scope, call: randomId(), boundary, lease };
    await this.ledger.consume(claim);
    return claim;
  }

  /** One whole call, with a lease of its own. `work` says whether the tool succeeded. */
  async call(call: Call, work = async () => true) {
    const claim = await this.admit(call, await this.issue(call));
    await this.ledger.settle(claim, await work());
  }
}

export function callOf(tool: string, args: JsonObject = {}, principal = caller('ana')): Call {
  return { tool, arguments: args, principal };
}

/** The code of the error that some work fails with, or `ok`. */
export async function outcome(work: () => unknown): Promise<string> {
  try {
    await work();
    return 'ok';
  } catch (error) {
    if (error instanceof AcleError) return error.code;
    throw error;
  }
}
