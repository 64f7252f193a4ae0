import { AcleError } from '../../src/core/errors/errors.js';
import type { KeySet } from '../../src/core/identity/jws.js';
import type { SigningKey } from '../../src/core/identity/keys.js';
import { digestBytes } from '../../src/core/json/digest.js';
import { type JsonObject, objectOf, textOf } from '../../src/core/json/json.js';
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
} from './format.js';
import { checkMac, type MacCheck } from './keyed.js';

/** Signed word, from outside a chain, that the chain held an entry. */
export type Witness = Place & {
  /** Such as "The receipt r.jws". */
  readonly source: string;
  /** From a receipt: its call, and the digests that the call's entries must hold. */
  readonly call?: { readonly id: string; readonly request: string; readonly result?: string };
  /**
   * From a later gate, which saw the entry only after a crash. Anyone may have written it by then,
   * so such a witness vouches for it only as far as this check of its MAC does.
   */
  readonly afterCrash?: Partial<MacCheck>;
};

export interface ChainOptions {
  readonly keys: KeySet;
  /** The private gate key, if it is at hand. It checks the entries after the last checkpoint. */
  readonly gateKey?: SigningKey | undefined;
}

/** A later chain's signed word that a gate crashed. `end` is absent if it had written nothing. */
export interface Recovery {
  readonly chain: string;
  readonly end: Witness | undefined;
  readonly torn: string | undefined;
}

/** A later chain's signed word of what `acle audit prune` removed. */
export interface Pruning {
  /** Chains that began before this time were removed whole, unless they are in `kept`. */
  readonly before: number;
  /** The first entry that is left of each. */
  readonly kept: JsonObject;
}

const DIGEST_IN = new Map<string, 'request' | 'result'>([
  ['intent', 'request'],
  ['outcome', 'result'],
]);

/** One pass over one chain. Its memory grows only with the calls that were open at once. */
export class ChainCheck {
  entries = 0;
  /** How many entries at the end no signature or MAC was found to cover. */
  unsigned = 0;
  stopped = false;
  torn: Line | undefined;
  fault: string | undefined;
  readonly unfinished = new Set<string | undefined>();
  readonly recoveries: Recovery[] = [];

  readonly prunings: Pruning[] = [];
  /** Where the chain's files begin, if that is at a checkpoint after its start. */
  firstLine: string | undefined;
  first = 0;

  readonly #unsignedPrunings: Pruning[] = [];
  #next = 0;
  #hash: string | undefined;
  #sinceCheckpoint = 0;
  #lastLine: Line | undefined;
  /** The id of the key that made this chain's MACs, if it has any. */
  #macKey: unknown;
  readonly #receipts = new Map<string | undefined, Witness>();
  readonly #unsignedRecoveries: Recovery[] = [];
  readonly #witnesses = new Map<number, Witness[]>();

  constructor(
    private readonly files: ChainFiles,
    private readonly options: ChainOptions,
    readonly witnesses: readonly Witness[],
  ) {
    for (const witness of witnesses) {
      this.#witnesses.set(witness.seq, [...(this.#witnesses.get(witness.seq) ?? []), witness]);
      if (witness.call) this.#receipts.set(witness.call.id, witness);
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
    const [last, { gateKey }] = [this.#lastLine, this.options];
    const forged = last && gateKey && this.#takeMac(checkMac(last.bytes, gateKey));
    if (forged) this.fault ??= `${last.path}:${last.number}: ${forged}`;
    return this;
  }

  /** Whether a place lies in files that were archived, and so went unchecked. */
  isBefore({ seq }: Place): boolean {
    return seq < this.first;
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
      this.#link(entry, line) ??
      (entry.event === 'checkpoint' ? this.#checkpoint(entry, line) : this.#note(entry));
    if (fault !== undefined) return fault;
    this.#hash = digestBytes(line.bytes);
    this.#next += 1;
    this.entries += 1;
    this.#lastLine = line;
    return this.#compareWithWitnesses(entry);
  }

  #compareWithWitnesses(entry: Entry): string | undefined {
    for (const { hash, source, afterCrash } of this.#witnesses.get(entry.seq) ?? []) {
      if (hash !== this.#hash) {
        return `${source} names another entry ${entry.seq}. The chain was rewritten.`;
      }
      if (!afterCrash) this.unsigned = 0;
      const forged = afterCrash && this.#takeMac(afterCrash);
      if (forged) return forged;
    }
    const receipt = this.#receipts.get(textOf(entry, 'call'));
    const part = DIGEST_IN.get(entry.event);
    if (!receipt || !part || entry[part] === receipt.call?.[part]) return undefined;
    return `${receipt.source} is for another ${part} than this entry of its call.`;
  }

  /** The latest entry's MAC covers every entry before it too, through `prev`. */
  #takeMac({ key, holds }: Partial<MacCheck>): string | undefined {
    if (this.unsigned === 0 || key === undefined || key !== this.#macKey) return undefined;
    if (!holds)
      return 'The gate did not write the entries after its last checkpoint as they stand.';
    this.unsigned = 0;
    return undefined;
  }

  #link(entry: Entry, line: Line): string | undefined {
    const { seq, event } = entry;
    if (this.entries === 0 && seq > 0) {
      if (event !== 'checkpoint')
        return `The ${seq} entries before this one were removed or moved.`;
      [this.first, this.firstLine] = [seq, `${line.path}:${line.number}`];
      [this.#next, this.#hash] = [seq, textOf(entry, 'prev')];
    }
    if (seq !== this.#next) {
      return `Entry ${seq} stands where ${this.#next} should. Entries were removed or reordered.`;
    }
    if (entry['prev'] !== this.#hash) {
      return `Entry ${seq} does not follow from the line before it. One of the two was edited.`;
    }
    const isStart = event === 'start' && entry['format'] === FORMAT;
    if (seq === 0 && !(isStart && entry['chain'] === this.files.id)) {
      return 'This is not the start of this chain. It was edited, or its file was renamed.';
    }
    return undefined;
  }

  #checkpoint(entry: Entry, line: Line): string | undefined {
    const jws = textOf(entry, 'jws') ?? '';
    try {
      const claims = CHECKPOINT.verify(jws, this.options.keys);
      if (claims.chain !== this.files.id || checkpointLine(claims, jws) !== line.bytes.toString()) {
        return 'The checkpoint was signed for other entries. It, or one before it, was edited.';
      }
      this.stopped = claims.last;
      this.#macKey = claims.macs && CHECKPOINT.header(jws)['kid'];
    } catch (error) {
      if (!(error instanceof AcleError)) throw error;
      return `${error.message} If the gate had another key then, pass that with --key.`;
    }
    this.unsigned = this.#sinceCheckpoint = 0;
    this.recoveries.push(...this.#unsignedRecoveries.splice(0));
    this.prunings.push(...this.#unsignedPrunings.splice(0));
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
    if (entry.event === 'pruned') {
      const before = Date.parse(textOf(entry, 'before') ?? '');
      this.#unsignedPrunings.push({ before, kept: objectOf(entry['kept']) });
    }
    return undefined;
  }

  #recovery(entry: Entry): Recovery {
    const chain = textOf(entry, 'crashed') ?? '';
    const { seq, hash, mac } = objectOf(entry['end']);
    const check = objectOf(mac);
    const afterCrash = { key: textOf(check, 'key'), holds: check['holds'] === true };
    const source = `Chain ${this.files.id}`;
    const found = typeof seq === 'number' && typeof hash === 'string';
    const end = found ? { chain, seq, hash, source, afterCrash } : undefined;
    return { chain, end, torn: textOf(objectOf(entry['torn']), 'file') };
  }
}
