import { isAbsolute, resolve } from 'node:path';

import { AcleError } from '../../core/errors/errors.js';
import { coversEndpoint, normaliseEndpoint } from '../../core/manifest/endpoint.js';
import { describeGrant } from '../../core/manifest/permissions.js';
import { Mutex } from '../../core/platform/mutex.js';
import { isWithin } from '../../core/platform/paths.js';
import { printable, quote, shellWord } from '../../core/text/text.js';
import type { Need } from './proposal.js';

/** Puts a question to a person. It is undefined if there is nobody to ask. */
type Ask = (question: string) => Promise<boolean | undefined>;

function describeNeed(need: Need): string {
  const who = need.tool === undefined ? 'The server' : `The tool ${quote(need.tool)}`;
  return printable(`${who} tried to ${describeGrant({ ...need, pointer: '' })}`);
}

function keyOf({ tool, kind, value }: Need): string {
  return JSON.stringify([tool, kind, value]);
}

export function describeUnasked(needs: readonly Need[]): string {
  const flags = [...new Set(needs.map(({ value }) => `--allow ${shellWord(value)}`))].join(' ');
  const isServers = ({ kind, value }: Need): boolean =>
    needs.some((it) => it.tool === undefined && it.kind === kind && it.value === value);
  const shown = needs.filter((need) => need.tool === undefined || !isServers(need));
  const lines = ['These were refused, since nobody could be asked:', ...shown.map(describeNeed)];
  return `${lines.join('\n  ')}\nTo let them through, add ${flags}`;
}

/** Decides what may be let through: by flag, or by asking, one question at a time and each once. */
export class Consent {
  /** What was refused only because nobody could be asked. */
  readonly unasked: Need[] = [];
  ask: Ask = () => Promise.resolve(undefined);

  readonly #paths: readonly string[];
  readonly #endpoints: readonly string[];
  readonly #answers = new Map<string, Promise<boolean | undefined>>();
  readonly #declined = new Set<string>();
  readonly #mutex = new Mutex();

  /** `allowed` holds endpoints and folders, as `--allow` takes them. */
  constructor(
    allowed: readonly string[],
    private readonly allowsAll: boolean,
  ) {
    const isPath = (text: string): boolean => isAbsolute(text) || /^\.\.?(\/|$)/.test(text);
    this.#paths = allowed.filter(isPath).map((path) => resolve(path));
    this.#endpoints = allowed.filter((text) => !isPath(text)).map(normaliseEndpoint);
  }

  /** `repeats` is whether a yes makes the call run again, which the question then says. */
  decide(need: Need, repeats = false): Promise<boolean | undefined> {
    if (this.#isAllowed(need)) return Promise.resolve(true);
    const key = keyOf(need);
    const answer = this.#answers.get(key) ?? this.#mutex.run(() => this.#put(need, repeats));
    this.#answers.set(key, answer);
    return answer;
  }

  /** A failure, with what was refused unasked, since that is its likely cause. */
  explain(failure: AcleError): AcleError {
    if (this.unasked.length === 0) return failure;
    const message = `${failure.message}\n${describeUnasked(this.unasked)}`;
    return new AcleError(failure.code, message, failure.details);
  }

  async #put(need: Need, repeats: boolean): Promise<boolean | undefined> {
    // What the server was refused for itself, it is not offered again for each of its tools.
    if (this.#declined.has(keyOf({ ...need, tool: undefined }))) return false;
    const question = `Allow that${repeats ? ', and repeat the call' : ''}?`;
    const answer = await this.ask(`${describeNeed(need)}. ${question}`);
    if (answer === undefined) this.unasked.push(need);
    if (answer === false) this.#declined.add(keyOf(need));
    return answer;
  }

  #isAllowed({ kind, value }: Need): boolean {
    if (this.allowsAll) return true;
    return kind === 'endpoints'
      ? this.#endpoints.some((pattern) => coversEndpoint(pattern, value))
      : this.#paths.some((folder) => isWithin(folder, value));
  }
}
