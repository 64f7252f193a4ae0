import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import type { AcleError } from '../../src/core/base/errors.js';
import { type Principal, principalId } from '../../src/core/identity/principal.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import { loadPolicy, type Owner } from '../../src/core/policy/load.js';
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
