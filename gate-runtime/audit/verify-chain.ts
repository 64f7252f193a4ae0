import { digestBytes } from '../../src/core/base/digest.js';
import { AcleError } from '../../src/core/base/errors.js';
import { objectOf } from '../../src/core/base/json.js';
import type { KeySet } from '../../src/core/identity/jws.js';
import { type ChainFiles, type Line, linesOf } from './files.js';
import {
  CHECKPOINT,
  checkpointLine,
  type Entry,
  FORMAT,
  MAX_UNSIGNED,
  opensNewer,
  parseEntry,
  type Place,
  textOf,
} from './format.js';

/** Signed word, from outside a chain, that the chain held an entry. */
export type Witness = Place & {
  /** Such as "The receipt r.jws". */
  readonly source: string;
};

/** A later chain's signed word that a gate crashed. `end` is absent if it had written nothing. */
export interface Recovery {
  readonly chain: string;
  readonly end: Witness | undefined;
  readonly torn: string | undefined;
}

/** One pass over one chain. Its memory grows only with the calls that were open at once. */
export class ChainCheck {
  entries = 0;
  /** How many entries at the end nothing signs for. */
  unsigned = 0;
  stopped = false;
  torn: Line | undefined;
  fault: string | undefined;
  readonly unfinished = new Set<string | undefined>();
  readonly recoveries: Recovery[] = [];

  #first = 0;
  #next = 0;
  #hash: string | undefined;
  #sinceCheckpoint = 0;
  readonly #unsignedRecoveries: Recovery[] = [];
  readonly #witnesses = new Map<number, Witness[]>();

  constructor(
    private readonly files: ChainFiles,
    private readonly keys: KeySet,
    /** Whether the chain's first files may have been archived. */
    private readonly partial: boolean,
    readonly witnesses: readonly Witness[],
  ) {
    for (const witness of witnesses) {
      this.#witnesses.set(witness.seq, [...(this.#witnesses.get(witness.seq) ?? []), witness]);
    }
  }

  async run(
    lines: AsyncIterable<Line> | Iterable<Line> = linesOf(this.files.segments),
  ): Promise<this> {
    for await (const line of lines) {
      const fault = this.#take(line);
      if (fault === undefined) continue;
      this.fault = `${line.path}:${line.number}: ${fault}`;
      return this;
    }
    const beyond = this.witnesses.find(({ seq }) => seq >= this.#next);
    if (beyond) {
      const cause = `${beyond.source} names entry ${beyond.seq}, but the chain ends before it`;
      this.fault = `${this.files.segments.at(-1) ?? ''}: ${cause}. Its tail was cut.`;
    }
    return this;
  }

  /** Whether a place lies in files that were archived, and so went unchecked. */
  isBefore({ seq }: Place): boolean {
    return seq < this.#first;
  }

  #take(line: Line): string | undefined {
    if (this.stopped) return "Something was added after the chain's last checkpoint.";
    if (this.torn) return 'The line before this one is cut short, though the chain goes on.';
    if (!line.whole) {
      this.torn = line;
      return undefined;
    }
    // A fault like any other, or editing that number would be a way out of the check.
    if (line.number === 1 && opensNewer(line.bytes)) {
      return 'It was written by a newer acle, or edited to say so. Upgrade acle to check it.';
    }
    const entry = parseEntry(line.bytes);
    if (entry === undefined) return 'The line is not an audit entry. It was edited or damaged.';
    const fault =
      this.#link(entry) ??
      (entry.event === 'checkpoint' ? this.#checkpoint(entry, line) : this.#note(entry));
    if (fault !== undefined) return fault;
    this.#hash = digestBytes(line.bytes);
    this.#next += 1;
    this.entries += 1;
    const witnesses = this.#witnesses.get(entry.seq);
    if (witnesses) this.unsigned = 0;
    const other = witnesses?.find(({ hash }) => hash !== this.#hash);
    return other && `${other.source} names another entry ${entry.seq}. The chain was rewritten.`;
  }

  #link(entry: Entry): string | undefined {
    const { seq, event } = entry;
    if (this.entries === 0 && seq > 0) {
      if (!this.partial || event !== 'checkpoint') {
        const advice = event === 'checkpoint' ? ' If they were archived, pass --partial.' : '';
        return `The ${seq} entries before this one were removed or moved.${advice}`;
      }
      [this.#first, this.#next, this.#hash] = [seq, seq, textOf(entry, 'prev')];
    }
    if (seq !== this.#next) {
      return `Entry ${seq} stands where ${this.#next} should. Entries were removed or reordered.`;
    }
    if (entry['prev'] !== this.#hash) {
      return `Entry ${seq} does not follow from the line before it. One of the two was edited.`;
    }
    if (seq === 0 && (entry['format'] !== FORMAT || entry['chain'] !== this.files.id)) {
      return 'This is not the start of this chain. It was edited, or its file was renamed.';
    }
    return undefined;
  }

  #checkpoint(entry: Entry, line: Line): string | undefined {
    const jws = textOf(entry, 'jws') ?? '';
    try {
      const claims = CHECKPOINT.verify(jws, this.keys);
      if (claims.chain !== this.files.id || checkpointLine(claims, jws) !== line.bytes.toString()) {
        return 'The checkpoint was signed for other entries. It, or one before it, was edited.';
      }
      this.stopped = claims.last;
    } catch (error) {
      if (!(error instanceof AcleError)) throw error;
      return `${error.message} If the gate had another key then, pass that with --key.`;
    }
    this.unsigned = this.#sinceCheckpoint = 0;
    this.recoveries.push(...this.#unsignedRecoveries.splice(0));
    return undefined;
  }

  #note(entry: Entry): string | undefined {
    this.unsigned += 1;
    this.#sinceCheckpoint += 1;
    if (entry.seq === 1 || this.#sinceCheckpoint > MAX_UNSIGNED) {
      return 'A checkpoint is due here and is missing. The chain was rewritten.';
    }
    if (entry.event === 'intent') this.unfinished.add(textOf(entry, 'call'));
    if (entry.event === 'outcome') this.unfinished.delete(textOf(entry, 'call'));
    if (entry.event === 'recovered') this.#unsignedRecoveries.push(this.#recovery(entry));
    return undefined;
  }

  #recovery(entry: Entry): Recovery {
    const chain = textOf(entry, 'crashed') ?? '';
    const { seq, hash } = objectOf(entry['end']);
    const source = `Chain ${this.files.id}`;
    const found = typeof seq === 'number' && typeof hash === 'string';
    const end = found ? { chain, seq, hash, source } : undefined;
    return { chain, end, torn: textOf(objectOf(entry['torn']), 'file') };
  }
}
