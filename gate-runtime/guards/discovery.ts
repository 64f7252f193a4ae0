import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError } from '../../src/core/errors/errors.js';
import { describeDifferences, type Difference, diffJson } from '../../src/core/json/diff.js';
import { digestJson } from '../../src/core/json/digest.js';
import { childPointer, type JsonObject, own, pointerSegments } from '../../src/core/json/json.js';
import type { Pinned } from '../../src/core/manifest/format.js';
import { LISTS, type ListKind, signedForm } from '../../src/core/manifest/pinned.js';
import { readsAsName } from '../../src/core/manifest/tool-schemas.js';
import type { Answer } from '../../src/core/mcp/message.js';
import { quote, suggest } from '../../src/core/text/text.js';

/** After a server announces a change, calls wait this long at most for its new list. */
const ANNOUNCED_WAIT_MS = 250;
const MAX_REPORTED = 1000;

export interface Drift {
  readonly kind: ListKind;
  readonly name: string;
  /** The fields that changed. An unsigned entry has none. */
  readonly fields: string[] | undefined;
  /** An unsigned entry, as the server lists it. */
  readonly unsigned: JsonObject | undefined;
  /** For the operator alone, since it quotes the server. */
  readonly description: string;
}

export interface CatalogOptions {
  readonly kind: ListKind;
  readonly pinned: Readonly<Record<string, Pinned>>;
  readonly revision: string;
  read(): Promise<Listed>;
  /** Whether policy lets this entry serve although it has changed. */
  observed(name: string): boolean;
  onDrift(drift: Drift): void;
}

/** A live entry that the manifest names. `changed` is set if it is none of the signed forms. */
interface Entry {
  readonly signed: JsonObject;
  readonly changed?: string[];
}

/** Discovery binding for one list of one instance: what the server lists, against what was signed. */
export class Catalog {
  #entries: ReadonlyMap<string, Entry> | undefined;
  #reading: Promise<boolean> | undefined;
  #announced: Promise<unknown> | undefined;
  #reads = 0;
  #newestApplied = 0;
  readonly #reported = new Set<string>();

  constructor(private readonly options: CatalogOptions) {}

  /** Reads the list again, and gives its unchanged entries in their signed form, on one page. */
  async list(visible: (name: string) => boolean): Promise<Answer> {
    const { answer } = await this.#read();
    if (!answer.result) return answer;
    const { resultType, ttlMs, cacheScope, _meta } = answer.result;
    const entries = this.#served().filter(([name]) => visible(name));
    // What is listed depends on the caller, so no shared cache may keep it.
    const scope = cacheScope === undefined ? undefined : 'private';
    const page = { [this.options.kind]: entries.map(([, { signed }]) => signed) };
    return { result: { ...page, resultType, ttlMs, cacheScope: scope, _meta } };
  }

  /** Reads the list again unless that is under way. True if clients would now see another. */
  refresh(): Promise<boolean> {
    return (this.#reading ??= this.#read()
      .then(({ changed }) => changed)
      .finally(() => (this.#reading = undefined)));
  }

  /** The server says that its list has changed. */
  announce(): void {
    const earlier = this.#reading?.catch(() => undefined) ?? Promise.resolve();
    const read = earlier.then(() => this.refresh()).catch(() => undefined);
    const announced = Promise.race([read, sleep(ANNOUNCED_WAIT_MS, undefined, { ref: false })]);
    this.#announced = announced;
    void announced.then(() => this.#announced === announced && (this.#announced = undefined));
  }

  /** The signed definition that the live entry equals. @throws `tool_undeclared`, `tool_drifted` */
  async definitionOf(name: string): Promise<JsonObject> {
    const { kind, pinned } = this.options;
    const what = (): string => `${LISTS[kind].noun} ${quote(name)}`;
    if (own(pinned, name) === undefined) {
      const near = suggest(name, Object.keys(pinned));
      throw new AcleError('tool_undeclared', `The manifest has no ${what()}.${near}`);
    }
    if (this.#announced) await this.#announced;
    if (!this.#entries?.has(name)) await this.refresh();
    const entry = this.#entries?.get(name);
    if (entry === undefined) {
      const advice = 'It may need a client capability that this client did not declare.';
      const cause = `The server does not offer the ${what()} now.`;
      throw new AcleError('tool_undeclared', `${cause} ${advice}`);
    }
    if (entry.changed === undefined || this.options.observed(name)) return entry.signed;
    const cause = `The server's ${what()} is not the signed one: ${entry.changed.join(', ')} changed.`;
    const advice =
      'If that is honest, run "acle manifest init --update", review it and sign again.';
    throw new AcleError('tool_drifted', `${cause} ${advice}`, { fields: entry.changed });
  }

  async #read(): Promise<Listed & { changed: boolean }> {
    const number = (this.#reads += 1);
    const listed = await this.options.read();
    if (number < this.#newestApplied) return { ...listed, changed: false };
    this.#newestApplied = number;
    const names = (): string => JSON.stringify(this.#served().map(([name]) => name));
    const before = this.#entries && names();
    this.#entries = this.#compare(listed.entries);
    return { ...listed, changed: before !== undefined && before !== names() };
  }

  #served(): [string, Entry][] {
    return [...(this.#entries ?? [])].filter(
      ([name, { changed }]) => changed === undefined || this.options.observed(name),
    );
  }

  #compare(listed: readonly JsonObject[]): Map<string, Entry> {
    const { kind, pinned: all, revision } = this.options;
    const entries = new Map<string, Entry>();
    for (const live of listed) {
      const name = live[LISTS[kind].key];
      if (typeof name !== 'string') continue;
      const pinned = own(all, name);
      const signed = pinned && signedForm(pinned, live, revision);
      if (pinned === undefined) {
        this.#report(name, undefined, live);
      } else if (signed === undefined) {
        const differences = diffJson(pinned.definition, live);
        this.#report(name, differences);
        entries.set(name, { signed: pinned.definition, changed: shownFields(differences) });
      } else if (!entries.has(name)) {
        // Of two entries with one name, a changed one decides.
        entries.set(name, { signed });
      }
    }
    return entries;
  }

  #report(name: string, differences: Difference[] | undefined, unsigned?: JsonObject): void {
    const key = digestJson([name, differences ?? null]);
    if (this.#reported.has(key) || this.#reported.size >= MAX_REPORTED) return;
    this.#reported.add(key);
    const { kind } = this.options;
    const what = `The server's ${LISTS[kind].noun} ${quote(name)}`;
    const effect = this.options.observed(name) ? 'only observed' : 'quarantined';
    const description = differences
      ? `${what} has changed, and is ${effect}: ${describeDifferences(differences)}.`
      : `${what} is not in the manifest, so it is hidden.`;
    const fields = differences && shownFields(differences);
    this.options.onDrift({ kind, name, fields, unsigned, description });
  }
}

/** A denial reaches the model, so a key that the server made up is shown only if it is a name. */
function shownFields(differences: readonly Difference[]): string[] {
  const shown = differences.slice(0, 5).map(({ pointer }) =>
    pointerSegments(pointer)
      .slice(0, 6)
      .map((key) => (readsAsName(key) ? key : '…'))
      .reduce(childPointer, ''),
  );
  return [...new Set(shown)];
}

export interface Listed {
  /** The raw entries of every page. */
  readonly entries: JsonObject[];
  /** The first page, or the error that the server gave in its place. */
  readonly answer: Answer;
}
