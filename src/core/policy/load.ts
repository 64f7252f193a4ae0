import { basename } from 'node:path';

import { faultError } from '../base/faults.js';
import { Shape } from '../base/shape.js';
import { readYaml } from '../base/yaml.js';
import type { Manifest } from '../manifest/format.js';
import { HostPolicy, type Owner, ProviderPolicy } from './format.js';
import { policyFaults } from './lint.js';
import { buildPolicy, BUILT_IN, type Policy } from './policy.js';

export type { Owner, Policy };

const fileShape = new Shape(ProviderPolicy);

/**
 * Reads a policy and checks it against the manifest that it will govern. With no path, gives the
 * built-in policy, which leaves the manifest's terms as they are.
 *
 * @throws `input_unreadable`, or `input_invalid` with the file, line and column
 */
export async function loadPolicy(
  path: string | undefined,
  owner: Owner,
  manifest: Manifest,
): Promise<Policy> {
  if (path === undefined) {
    return buildPolicy({ format: 1, id: BUILT_IN, version: 0 }, owner, manifest, () => 'no file');
  }
  const { value, placeOf } = await readYaml(path, `${owner} policy`, fileShape);
  const foreign = Object.keys(value).find((key) => !(key in HostPolicy.properties));
  if (owner === 'host' && foreign !== undefined) {
    const pointer = `/${foreign}`;
    const message = "Only a provider's policy has this. Move it to the file given as --policy.";
    throw faultError('input_invalid', placeOf(pointer), { pointer, message });
  }
  for (const fault of policyFaults(value, manifest)) {
    throw faultError('input_invalid', placeOf(fault.pointer), fault);
  }
  const lineOf = (pointer: string): string => basename(placeOf(pointer)).replace(/:\d+$/, '');
  return buildPolicy(value, owner, manifest, lineOf);
}
