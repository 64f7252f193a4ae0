import { type Static, Type } from '@sinclair/typebox';

import { distinct, type Need, NEED_FLAGS, wordsOf } from '../../core/errors/need.js';
import { type JsonObject, sameJson } from '../../core/json/json.js';
import { closed, oneOf } from '../../core/json/shape.js';
import type { Home } from '../../core/storage/home.js';
import { withLock } from '../../core/storage/lock.js';
import { Records } from '../../core/storage/records.js';

/** A server chooses what it tries, so each list is bounded. */
const MAX = { needs: 50, declined: 500, tools: 200 };

const Needs = Type.Array(
  Type.Unsafe<Need>(closed({ flag: oneOf(NEED_FLAGS), value: Type.String() })),
);

/** What acle has learned of one wrapped server. Nothing in it grants anything. */
const NeedRecord = closed({
  /** The server's name in the client's configuration. */
  entry: Type.String(),
  /** What it was refused. Some may have been granted since. */
  refused: Needs,
  /** What acle guesses that it will need. */
  offers: Needs,
  declined: Needs,
  /** The tools that it came to list while it ran, and the digest of the code that did. */
  laterTools: Type.Array(Type.Unsafe<JsonObject>(Type.Object({}))),
  code: Type.Optional(Type.String()),
  /** Why it waits for `--refresh`. */
  update: Type.Optional(Type.String()),
});
export type NeedRecord = Static<typeof NeedRecord>;

/** By the name of the manifest. */
export const needRecords = new Records(['wrap', 'needs'], NeedRecord);

export function emptyRecord(entry: string): NeedRecord {
  return { entry, refused: [], offers: [], declined: [], laterTools: [] };
}

/** An entry that an earlier release wrapped has no record, but its manifest is named after it. */
export async function readRecord(home: Home, manifest: string): Promise<NeedRecord> {
  const entry = manifest.replace(/^local\.wrap\/|-[0-9a-f]{8}$/g, '');
  return (await needRecords.get(home, manifest)) ?? emptyRecord(entry);
}

/** Several clients may run one entry, so the record is read again under a lock. */
export async function updateRecord(
  home: Home,
  manifest: string,
  change: (record: NeedRecord) => Partial<NeedRecord>,
): Promise<NeedRecord> {
  return withLock(await home.folder('wrap', 'needs'), async () => {
    const stored = await needRecords.get(home, manifest);
    const old = stored ?? (await readRecord(home, manifest));
    const changed = { ...old, ...change(old) };
    const record = {
      ...changed,
      refused: distinct(changed.refused).slice(-MAX.needs),
      declined: distinct(changed.declined).slice(-MAX.declined),
      laterTools: changed.laterTools.slice(0, MAX.tools),
    };
    if (!stored || !sameJson(stored, record)) await needRecords.put(home, manifest, record);
    return record;
  });
}

export function isAmong(needs: readonly Need[], need: Need): boolean {
  return needs.some((it) => wordsOf(it) === wordsOf(need));
}
