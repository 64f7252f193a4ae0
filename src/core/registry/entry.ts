import { type Static, Type } from '@sinclair/typebox';

import { AcleError } from '../errors/errors.js';
import { objectOf } from '../json/json.js';
import { AnyJson, AnyObject, Digest, Shape } from '../json/shape.js';
import type { Intact } from '../manifest/authenticate.js';
import { higherRisk, Risk } from '../manifest/format.js';
import type { LintFinding } from '../manifest/lint/rules.js';
import { SignedNotice } from '../manifest/notice.js';
import { MAX_MANIFEST_BYTES } from '../manifest/parse.js';
import { grantsOf, isAnyHost } from '../manifest/permissions.js';
import { describeRelease } from '../manifest/reference.js';
import { Signer } from '../signing/signer.js';

export const PUBLISHER_META = 'io.modelcontextprotocol.registry/publisher-provided';
export const OFFICIAL_META = 'io.modelcontextprotocol.registry/official';
export const NOTICE_META = 'acle/notice';

const MAX_LISTED_ENDPOINTS = 50;

/** Where a manifest is, and enough about it for a search. Its bundle is at URL.sigstore.json. */
const Pointer = Type.Object({
  format: Type.Literal(1),
  /** An acle registry gives it relative to its own URL. */
  url: Type.String(),
  digest: Digest,
  size: Type.Integer({ minimum: 1, maximum: MAX_MANIFEST_BYTES }),
  signer: Signer,
  risk: Risk,
  endpoints: Type.Array(Type.String()),
  /** How many more there are than `endpoints` has room for. */
  moreEndpoints: Type.Integer({ minimum: 0 }),
  lint: Type.Object({ errors: Type.Integer(), warnings: Type.Integer() }),
});
export type Pointer = Static<typeof Pointer>;
const pointerShape = new Shape(Pointer);

/** One version of one server, as the MCP registry's API gives it. */
export const Entry = Type.Object({
  server: Type.Object({
    name: Type.String(),
    version: Type.String(),
    description: Type.Optional(Type.String()),
    packages: Type.Optional(AnyJson),
    _meta: Type.Optional(AnyObject),
  }),
  _meta: Type.Optional(
    Type.Object({
      [OFFICIAL_META]: Type.Optional(
        Type.Object({
          status: Type.Optional(Type.String()),
          statusMessage: Type.Optional(Type.String()),
        }),
      ),
      [NOTICE_META]: Type.Optional(SignedNotice),
    }),
  ),
});
export type Entry = Static<typeof Entry>;

/** Waived findings count too: a waiver hides nothing from an operator. */
export function pointerTo(url: string, intact: Intact, findings: readonly LintFinding[]): Pointer {
  const { manifest, digest, bytes, signature } = intact;
  const grants = grantsOf(manifest).filter(({ kind }) => kind === 'endpoints');
  const endpoints = [...new Set(grants.map(({ value }) => value))].sort(
    (a, b) => Number(isAnyHost(b)) - Number(isAnyHost(a)),
  );
  const errors = findings.filter(({ level }) => level === 'error').length;
  return {
    format: 1,
    url,
    digest,
    size: bytes.length,
    signer: signature.signer,
    risk: Object.values(manifest.tools)
      .map(({ risk }) => risk)
      .reduce(higherRisk, 'low'),
    endpoints: endpoints.slice(0, MAX_LISTED_ENDPOINTS),
    moreEndpoints: Math.max(0, endpoints.length - MAX_LISTED_ENDPOINTS),
    lint: { errors, warnings: findings.length - errors },
  };
}

export function findPointer({ server }: Entry): Pointer | undefined {
  const { acle } = objectOf(server._meta?.[PUBLISHER_META]);
  return pointerShape.matches(acle) ? acle : undefined;
}

export function requirePointer(entry: Entry): Pointer {
  const pointer = findPointer(entry);
  if (pointer) return pointer;
  const { acle } = objectOf(entry.server._meta?.[PUBLISHER_META]);
  const cause =
    acle === undefined
      ? 'was published without a manifest. Draft your own with "acle manifest init".'
      : `has a pointer that is not of format 1 (${pointerShape.explain(acle)}). Try a newer acle.`;
  throw new AcleError('manifest_invalid', `${describeRelease(entry.server)} ${cause}`);
}
