import { AcleError } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import type { HttpClient } from '../http/client.js';
import { type KeySet, keySet } from '../identity/jws.js';
import { homeKey } from '../identity/keys.js';
import { keysForRole, pinKeys, trustedKeys } from '../identity/trusted-keys.js';
import { isArray, type Json, objectOf } from '../json/json.js';
import { parseJson } from '../json/parse-json.js';
import { admitManifest, type VerifiedManifest } from '../manifest/load.js';
import type { Home } from '../storage/home.js';
import { quote, shownUrl } from '../text/text.js';

/* What a gate publishes about itself, and what a Host must find true of it before any call. */

/** The gate's manifest, if this home signed or accepted it, and what the gate does not enforce. */
export async function fetchManifest(
  url: URL,
  client: HttpClient,
  home: Home,
): Promise<{ signed: VerifiedManifest; caveats: string[] }> {
  const { manifest, bundle, caveats } = objectOf(await fetchDocument(url, 'manifest', client));
  if (typeof manifest !== 'string' || typeof bundle !== 'string') throw notAGate(url, 200);
  return {
    signed: await admitManifest(
      Buffer.from(manifest, 'base64'),
      bundle,
      `${url.href}/manifest`,
      home,
    ),
    caveats: (isArray(caveats) ? caveats : []).filter((caveat) => typeof caveat === 'string'),
  };
}

/**
 * The keys whose receipts count for this gate: the home's own, and those pinned for its URL. A gate
 * that is met for the first time is pinned: a Host reaches it only by TLS or on this machine.
 */
export async function fetchReceiptKeys(
  url: URL,
  client: HttpClient,
  home: Home,
  log: Log,
): Promise<KeySet> {
  const published = await keysForRole(await fetchDocument(url, 'keys', client), 'gate', url.href);
  const [own, pinned] = [await homeKey(home, 'gate'), await trustedKeys(home, 'gate', url.href)];
  const known = keySet(own, ...pinned);
  const [signing] = published;
  if (signing && known.get(signing.id)) return known;

  if (pinned.length === 0) {
    await pinKeys(home, 'gate', published, url.href);
    log.info(`Pinned the key of the gate at ${url.href} on first use: ${signing?.id ?? ''}`);
    return keySet(...published);
  }
  const advice = `Get its "acle key show --gate" as F, then run "acle trust add --role gate --url ${url.href} F".`;
  throw new AcleError(
    'signer_untrusted',
    `The key of the gate at ${url.href} is not the one pinned for it. ${advice}`,
  );
}

async function fetchDocument(gate: URL, name: string, client: HttpClient): Promise<Json> {
  const url = new URL(`${gate.href}/${name}`);
  const { status, body } = await client
    .send({ url, method: 'GET', headers: {} })
    .catch((error: unknown) => {
      throw error instanceof AcleError
        ? new AcleError(error.code, error.message.replace(shownUrl(url), shownUrl(gate)))
        : error;
    });
  let document: Json;
  try {
    document = parseJson(body.toString());
  } catch {
    throw notAGate(gate, status);
  }
  if (status === 200) return document;
  const { message } = objectOf(objectOf(document)['error']);
  throw notAGate(gate, status, typeof message === 'string' ? message : undefined);
}

function notAGate({ href }: URL, status: number, said?: string): AcleError {
  const cause = `${href} does not answer as an acle gate (HTTP ${status}${said ? `, ${quote(said, 300)}` : ''}).`;
  return new AcleError('unreachable', `${cause} Give the URL that "acle gate serve" printed.`);
}
