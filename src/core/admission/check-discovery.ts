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
  checkManifest(manifest, { signed });
  return instance.definitionOf(tool);
}

/** `digest` is of the manifest that the caller goes by, if it says. */
export function checkManifest(digest: string | undefined, { signed }: Pick<Trust, 'signed'>): void {
  if (digest === undefined || digest === signed.digest) return;
  const why = "The gate now serves another manifest than the caller's. Connect again.";
  throw new AcleError('manifest_changed', why);
}
