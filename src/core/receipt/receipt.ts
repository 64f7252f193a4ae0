import { type Static, Type } from '@sinclair/typebox';

import { Isolation } from '../attestation/evidence.js';
import { AcleError, asAcleError, orUndefined } from '../errors/errors.js';
import { keySet, type KeySet, TokenKind } from '../identity/jws.js';
import { importPublicKey, type PublicKey } from '../identity/keys.js';
import { digestBytes, digestJson } from '../json/digest.js';
import { canonicalJson, type Json, type JsonObject, objectOf, textOf } from '../json/json.js';
import { largeValue } from '../json/large.js';
import { closed, Digest, mapOf } from '../json/shape.js';
import { Risk } from '../manifest/format.js';
import { META_RECEIPT, metaText, withoutMeta } from '../mcp/acle-meta.js';
import type { Answer, Notification } from '../mcp/message.js';
import { Confinement, EvidenceKind } from '../policy/boundary.js';
import { quote } from '../text/text.js';

const Text = Type.String();
/** Keyed only in the copy of a receipt that an audit log keeps. */
const CallDigest = Type.String({ pattern: '^(hmac-)?sha256:[0-9a-f]{64}$' });

/** What a call sent to inspected endpoints. It names rules, and never a request's own words. */
export const ObservedRequests = Type.Object({
  sent: Type.Array(Type.Object({ endpoint: Text, match: Text, count: Type.Integer() })),
  effects: mapOf(Type.Integer()),
  /** By name. */
  secrets: Type.Array(Text),
  refused: Type.Array(Type.Object({ endpoint: Text, code: Text, reason: Text, verdict: Text })),
});
export type ObservedRequests = Static<typeof ObservedRequests>;

export const ObservedFiles = Type.Object({
  read: Type.Array(Text),
  written: Type.Array(Text),
  undeclared: Type.Array(Type.Object({ path: Text, mode: Text })),
  /** False if other calls ran at the same time, and may have made these accesses. */
  exact: Type.Boolean(),
  /** False if a list was cut short, or the trace could not be read to the call's end. */
  complete: Type.Boolean(),
});
export type ObservedFiles = Static<typeof ObservedFiles>;

/** Members that a later acle adds are ignored, so that this one can still check its receipts. */
const ReceiptClaims = Type.Object({
  format: Type.Literal(1),
  /** The gate's URL. */
  iss: Text,
  sub: Text,
  jti: Text,
  iat: Type.Number(),
  tool: Text,
  risk: Risk,
  /** `ok`, `tool_error`, or the code of what stopped the call. */
  outcome: Text,
  lease: Type.Optional(closed({ id: Text, digest: Digest })),
  /** `gate` if the gate acted as the Host, so that no key of the caller's was proved. */
  host: Type.Optional(Text),
  request: CallDigest,
  /** Absent if the answer was withheld or never came. */
  result: Type.Optional(CallDigest),
  stream: Type.Optional(CallDigest),
  appraisal: Digest,
  manifest: Digest,
  /** The manifest in force when the call ended, if the user granted more while it ran. */
  regranted: Type.Optional(Digest),
  workload: Type.Object({ name: Text, code: Type.Optional(Digest), instance: Text }),
  evidence: EvidenceKind,
  /** With `tpm` evidence: whether the TPM is a simulator or measured no boot. Absent if unknown. */
  simulatedTpm: Type.Optional(Type.Boolean()),
  confinement: Confinement,
  isolation: Isolation,
  /** Under `shared`: tools with other paths ran in other instances. */
  ownFiles: Type.Optional(Type.Boolean()),
  relaxed: Type.Array(Text),
  /** Absent where there is no confinement, since nothing could be seen. */
  egress: Type.Optional(
    Type.Object({
      /** Those that the server was let through to, whether or not they could be reached. */
      contacted: Type.Array(Text),
      attempts: Type.Array(Type.Object({ endpoint: Text, reason: Text, verdict: Text })),
      /** False if other calls ran at the same time, and may have made these connections. */
      exact: Type.Boolean(),
      /** True if the call had more endpoints or attempts than a receipt lists. */
      truncated: Type.Optional(Type.Boolean()),
    }),
  ),
  /** As the manifest declares them. */
  effects: mapOf(Type.Integer()),
  /** Absent unless the manifest has secrets, request rules or flows. */
  requests: Type.Optional(ObservedRequests),
  /** Absent unless policy has them recorded. */
  files: Type.Optional(ObservedFiles),
  findings: Type.Array(Type.Object({ rule: Text, pointer: Text })),
  /** If the server is another gate: its receipt for this call, and the key that signed it. */
  upstream: Type.Optional(closed({ receipt: Text, key: mapOf(Text) })),
  audit: closed({ chain: Text, seq: Type.Integer(), hash: Digest }),
  /** The log holds `request` and `result` as HMACs under this key, which is this call's alone. */
  auditKey: Type.Optional(Text),
});
export type ReceiptClaims = Static<typeof ReceiptClaims>;

export const RECEIPT = new TokenKind(
  'acle-receipt+jwt',
  ReceiptClaims,
  'receipt',
  'receipt_invalid',
);

export function requestDigest(tool: string, args: JsonObject): string {
  const known = largeValue(args)?.request;
  return known?.tool === tool ? known.digest : digestJson({ name: tool, arguments: args });
}

/** Covers the answer as the caller gets it, but for the receipt that travels in it. */
export function answerDigest({ result, error }: Answer): string {
  const body = withoutMeta(result ?? error, (key) => key === META_RECEIPT);
  const bare =
    Object.keys(objectOf(body['_meta'])).length === 0 ? { ...body, _meta: undefined } : body;
  return digestJson(result ? { result: bare } : { error: bare });
}

/** The next link in the hash chain over what a call sent ahead of its answer. */
export function extendStream(
  previous: string | undefined,
  { method, params }: Pick<Notification, 'method' | 'params'>,
): string {
  return digestBytes((previous ?? '') + canonicalJson({ method, params }));
}

/** What the Host itself knows of a call. */
export interface Expected {
  readonly lease: string | undefined;
  readonly request: string;
  readonly manifest: string;
  readonly stream: string | undefined;
}

/** The receipt in an answer is the gate's, and is for this lease, request, stream and answer. */
export function checkReceipt(answer: Answer, expected: Expected, gateKeys: KeySet): ReceiptClaims {
  const jws = metaText(answer.result ?? answer.error, META_RECEIPT);
  if (jws === undefined) throw unproven('The answer came without the receipt that it owes.');
  let receipt: ReceiptClaims;
  try {
    receipt = RECEIPT.verify(jws, gateKeys);
  } catch (error) {
    throw unproven(asAcleError(error).message);
  }
  const matches = {
    lease: receipt.lease?.digest === (expected.lease && digestBytes(expected.lease)),
    request: receipt.request === expected.request,
    manifest: receipt.manifest === expected.manifest,
    stream: receipt.stream === expected.stream,
    result: receipt.result === answerDigest(answer),
  };
  const [other] = Object.entries(matches).find(([, same]) => !same) ?? [];
  if (other !== undefined) throw unproven(`The receipt is for another ${other}.`);
  return receipt;
}

function unproven(why: string): AcleError {
  const advice = 'The tool may have run; check its effects before you call it again.';
  return new AcleError('receipt_invalid', `${why} ${advice}`, { ran: true });
}

/*
 * A gate in front of another gate puts that gate's receipt into its own, with the key that it had
 * pinned. So whoever trusts the outer gate can check the chain, and needs no other key.
 */

export type Nested = NonNullable<ReceiptClaims['upstream']>;

/** One upstream gate's part in a call. */
export type Hop = {
  readonly receipt: ReceiptClaims;
  /** Whose word it is that the signing key is that gate's: the reader's, or the outer gate's. */
  readonly key: 'pinned' | 'vouched';
};

/** The keys that the reader has for a gate. With none, the gate in front of it is believed. */
type KeysOfGate = (url: string) => Promise<readonly PublicKey[]>;

/** An upstream gate's receipt as it is nested. Nothing unless it is that gate's, for this call. */
export function nest(jws: Json | undefined, request: string, gateKeys: KeySet): Nested | undefined {
  if (typeof jws !== 'string') return undefined;
  return orUndefined(() => {
    const key = gateKeys.get(textOf(RECEIPT.header(jws), 'kid') ?? '');
    if (key === undefined || RECEIPT.verifyWith(jws, key).request !== request) return undefined;
    return { receipt: jws, key: key.jwk };
  });
}

/** Checks the receipts inside a verified one, outermost first. @throws `receipt_invalid` */
export async function verifyNested(outer: ReceiptClaims, keysOf: KeysOfGate): Promise<Hop[]> {
  if (outer.upstream === undefined) return [];
  const hop = await verifyHop(outer.upstream, keysOf).catch((error: unknown) => {
    const { code, message } = asAcleError(error);
    if (code !== 'receipt_invalid') throw error;
    throw new AcleError(code, `Inside the receipt of ${quote(outer.iss)}: ${message}`);
  });
  if (hop.receipt.request !== outer.request) {
    throw new AcleError('receipt_invalid', 'A nested receipt is for another request.');
  }
  return [hop, ...(await verifyNested(hop.receipt, keysOf))];
}

async function verifyHop({ receipt: jws, key: jwk }: Nested, keysOf: KeysOfGate): Promise<Hop> {
  const key = await importPublicKey(jwk).catch(() => {
    throw new AcleError('receipt_invalid', "The upstream gate's key is not a P-256 key.");
  });
  const receipt = RECEIPT.verify(jws, keySet(key));
  const pinned = await keysOf(receipt.iss);
  if (pinned.length === 0) return { receipt, key: 'vouched' };
  if (pinned.some(({ id }) => id === key.id)) return { receipt, key: 'pinned' };
  const why = `The receipt of ${quote(receipt.iss)} was signed by none of your keys for that gate.`;
  throw new AcleError('receipt_invalid', why);
}
