import { AcleError } from '../errors/errors.js';
import type { JsonObject } from '../json/json.js';
import type { Lease } from '../lease/lease.js';
import type { Serving, ToolCall, Trust } from './context.js';

/** The caller, the gate and the live server all mean the same tool. Returns its definition. */
export async function checkDiscovery(
  { tool, manifest }: Pick<ToolCall, 'tool' | 'manifest'>,
  lease: Lease | undefined,
  instance: Serving,
  { signed }: Trust,
): Promise<JsonObject> {
  if (lease && lease.claims.manifest !== signed.digest) {
    const why = 'The lease was issued for another manifest. Ask for a new one.';
    throw new AcleError('lease_invalid', why);
  }
  if (manifest !== undefined && manifest !== signed.digest) {
    const why = "The gate now serves another manifest than the caller's. Connect again.";
    throw new AcleError('manifest_changed', why);
  }
  return instance.definitionOf(tool);
}
