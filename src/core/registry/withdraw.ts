import { stringifyJson } from '../json/json.js';
import type { Notice } from '../manifest/notice.js';
import type { Release } from '../manifest/reference.js';
import type { Attest } from '../signing/attest.js';
import { NOTICE_PREDICATE } from '../signing/bundle.js';
import { type RegistryClient, versionPath } from './client.js';
import { type Credentials, registryToken } from './credentials.js';
import { OFFICIAL_META, requirePointer } from './entry.js';

interface Withdrawal extends Pick<Notice, 'status' | 'reason'> {
  readonly release: Release;
  readonly attest: Attest;
  readonly credentials: Credentials;
}

/**
 * Deprecates or revokes a version. An acle registry takes a signed notice. The MCP registry has no
 * room for one, so there the version's status is set, which gates take on the registry's word.
 */
export async function withdraw(
  registry: RegistryClient,
  withdrawal: Withdrawal,
): Promise<{ digest: string; signed: boolean }> {
  const { release, status, reason, attest, credentials } = withdrawal;
  const entry = await registry.get(release);
  const { digest } = requirePointer(entry);
  if (await registry.holdsManifests()) {
    const notice = stringifyJson({ format: 1, digest, status, reason } satisfies Notice);
    const subject = {
      name: 'notice.json',
      bytes: Buffer.from(notice),
      predicateType: NOTICE_PREDICATE,
    };
    await registry.submit('acle/v1/notices', { body: { notice, bundle: await attest(subject) } });
    return { digest, signed: true };
  }
  const body = { status: status === 'revoked' ? 'deleted' : status, statusMessage: reason };
  const current = entry._meta?.[OFFICIAL_META];
  // The registry refuses a change that changes nothing.
  if (current?.status !== body.status || current.statusMessage !== reason) {
    const bearer = await registryToken(registry, release.name, credentials);
    await registry.submit(`${versionPath(entry.server)}/status`, { method: 'PATCH', body, bearer });
  }
  return { digest, signed: false };
}
