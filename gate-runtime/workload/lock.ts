import { hash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';

import { type Static, Type } from '@sinclair/typebox';

import { isNewer } from '../../src/core/config/format-version.js';
import { AcleError } from '../../src/core/errors/errors.js';
import { digestJson } from '../../src/core/json/digest.js';
import { closed, Digest, Shape } from '../../src/core/json/shape.js';
import { jsonOf } from '../../src/core/platform/disk.js';
import type { Home } from '../../src/core/storage/home.js';
import { createFile, replaceFile } from '../../src/core/storage/write-file.js';
import { printable } from '../../src/core/text/text.js';

/** A lock of format 1 says nothing of `extras`. */
const FORMAT = 2;

const Pin = closed({ name: Type.String(), version: Type.String(), digest: Digest });
export type Pin = Static<typeof Pin>;

const Pins = closed({
  interpreter: Type.Optional(Pin),
  dependencies: Type.Array(Pin),
  wiring: Digest,
  extras: Type.Optional(Digest),
});
/** What a server runs on, with no trace of where it is installed. */
export type Pins = Static<typeof Pins>;

const Subject = closed({
  name: Type.String(),
  version: Type.String(),
  code: Digest,
  entry: Type.String(),
});
/** One install of one signed release. Any other has a lock of its own. */
export type Subject = Static<typeof Subject>;

const Format = Type.Integer({ minimum: 1, maximum: FORMAT });
const LockFile = new Shape(closed({ format: Format, subject: Subject, pins: Pins }));

export type Change = {
  readonly kind: 'interpreter' | 'dependency' | 'wiring' | 'extras';
  readonly name: string;
  /** Versions. Both are there, and may be equal, if the files changed. */
  readonly from?: string | undefined;
  readonly to?: string | undefined;
};

/** The operator's record of the dependencies and interpreter that a server first ran on. */
export class Lock {
  private constructor(
    private readonly path: string,
    private readonly subject: Subject,
  ) {}

  static async of(subject: Subject, home: Home): Promise<Lock> {
    const name = `${hash('sha256', digestJson(subject), 'hex').slice(0, 32)}.json`;
    return new Lock(join(await home.folder('locks'), name), subject);
  }

  /** Pins these if nothing is pinned yet, and otherwise says how they differ. */
  async compare(pins: Pins): Promise<Change[]> {
    if (!existsSync(this.path) && (await createFile(this.path, this.#text(pins), 0o600))) return [];
    const changes = this.changesTo(pins);
    if (changes.length === 0 && this.#read().format < FORMAT) await this.replace(pins);
    return changes;
  }

  /** How these differ from what is pinned, if anything is. */
  changesTo(pins: Pins): Change[] {
    if (!existsSync(this.path)) return [];
    const { format, pins: pinned } = this.#read();
    return changesBetween(format === 1 ? { ...pinned, extras: pins.extras } : pinned, pins);
  }

  async replace(pins: Pins): Promise<void> {
    await replaceFile(this.path, this.#text(pins), 0o600);
  }

  #text(pins: Pins): string {
    return `${JSON.stringify({ format: FORMAT, subject: this.subject, pins }, null, 2)}\n`;
  }

  #read(): { format: number; pins: Pins } {
    const stored: unknown = jsonOf(this.path);
    if (LockFile.matches(stored)) return stored;
    const fault = isNewer(stored, FORMAT)
      ? 'was written by a newer acle. Upgrade acle.'
      : 'is damaged. Delete it, and the next launch pins what is installed then.';
    throw new AcleError('input_invalid', `The lock ${this.path} ${fault}`);
  }
}

export function changesBetween(before: Pins, after: Pins): Change[] {
  const interpreters = ({ interpreter }: Pins): Pin[] => (interpreter ? [interpreter] : []);
  const changes = [
    ...changedPins('interpreter', interpreters(before), interpreters(after)),
    ...changedPins('dependency', before.dependencies, after.dependencies),
  ];
  if (changes.length > 0) return changes;
  if (before.wiring !== after.wiring) return [{ kind: 'wiring', name: 'how the code is loaded' }];
  const name = 'a command, data file or build of a package';
  return before.extras === after.extras ? [] : [{ kind: 'extras', name }];
}

function changedPins(kind: Change['kind'], before: Pin[], after: Pin[]): Change[] {
  const only = (these: Pin[], those: Pin[]): Pin[] => {
    const others = new Set(those.map(digestJson));
    return these.filter((pin) => !others.has(digestJson(pin)));
  };
  const [gone, come] = [only(before, after), only(after, before)];
  const versions = (pins: Pin[], name: string): string | undefined => {
    const named = pins.filter((pin) => pin.name === name);
    return named.length === 0 ? undefined : named.map(({ version }) => version).join(', ');
  };
  const names = [...new Set([...gone, ...come].map(({ name }) => name))].sort();
  return names.map((name) => ({
    kind,
    name,
    from: versions(gone, name),
    to: versions(come, name),
  }));
}

export function describeChange({ kind, name, from, to }: Change): string {
  if (kind === 'extras') return `${name} changed`;
  if (kind === 'wiring') return `${name} changed, though no package did`;
  if (from === undefined) return printable(`${name} ${to ?? ''} was added`);
  if (to === undefined) return printable(`${name} ${from} was removed`);
  if (from === to) return printable(`${name} ${to} has other files under the same version`);
  return printable(`${name} went from ${from} to ${to}`);
}
