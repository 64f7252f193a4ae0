import { randomId } from '../json/digest.js';
import { isArray, isObject, type Json, type JsonObject, objectOf, textOf } from '../json/json.js';
import type { Answer, Request } from './message.js';

/** acle's additions to MCP. */
export const META_LEASE = 'acle/lease';
export const META_RECEIPT = 'acle/receipt';
/** The digest of the manifest that the Host has accepted. */
export const META_MANIFEST = 'acle/manifest';
/** True if the Host will meet `lease_required` by asking for a lease and calling again. */
export const META_STEP_UP = 'acle/step-up';
export const META_DENIAL = 'acle/denial';
export const META_FINDINGS = 'acle/findings';
export const LEASE_METHOD = 'acle/lease';
export const APPROVAL_PENDING = 'notifications/acle/approval_pending';

/** An id for a Host's request. No client's can equal it, and it is never used again. */
export function hostId(): string {
  return `acle-${randomId()}`;
}

/** A request that the Host makes itself. */
export function ownRequest(method: string, params: JsonObject | undefined): Request {
  return { kind: 'request', id: hostId(), method, params };
}

export function isHostId(id: unknown): id is string {
  return typeof id === 'string' && /^acle-[\da-f-]{36}$/.test(id);
}

export function metaText(body: JsonObject | undefined, key: string): string | undefined {
  return textOf(objectOf(body?.['_meta']), key);
}

/** A workload never sees an `acle/*` key, and can't send one. */
export function withoutAcleMeta(body: JsonObject): JsonObject {
  return withoutMeta(body, (key) => key.slice(0, 5).toLowerCase() === 'acle/');
}

/** A `_meta` that this empties is dropped. */
export function withoutMeta(body: JsonObject, unwanted: (key: string) => boolean): JsonObject {
  const meta = body['_meta'];
  if (!isObject(meta) || !Object.keys(meta).some(unwanted)) return body;
  const kept = Object.entries(meta).filter(([key]) => !unwanted(key));
  return { ...body, _meta: kept.length === 0 ? undefined : Object.fromEntries(kept) };
}

/** Marks a part of a result's content as the gate's own. */
const META_NOTE = 'acle/note';

/** Adds a note from the gate to the end of a result's content, or of an error's message. */
export function withNote({ result, error }: Answer, note: string): Answer {
  const text = `acle: ${note}`;
  if (error) {
    const { message } = error;
    return {
      error: { ...error, message: typeof message === 'string' ? `${message}\n${text}` : text },
    };
  }
  const content = isArray(result['content']) ? result['content'] : [];
  const part = { type: 'text', text, _meta: { [META_NOTE]: true } };
  return { result: { ...result, content: [...content, part] } };
}

export function isNote(part: Json): boolean {
  return objectOf(objectOf(part)['_meta'])[META_NOTE] === true;
}
