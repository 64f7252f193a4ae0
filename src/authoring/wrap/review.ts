import { type Need, wordsOf } from '../../core/errors/need.js';
import { quote } from '../../core/text/text.js';
import { isAmong } from './need-record.js';
import { describeNeed, risksOf } from './need-text.js';
import type { Options } from './options.js';

/** For one server in one run, so that a flood of needs ends. */
const MAX_QUESTIONS = 8;

/** Asks on a terminal about one server's needs. Each is asked once, however often it comes up. */
export class Review {
  readonly declined: Need[] = [];
  readonly #answers = new Map<string, Promise<boolean>>();
  readonly #asked = new Set<string>();

  constructor(
    private readonly server: string,
    private readonly options: Pick<Options, 'ask' | 'dryRun' | 'review'>,
  ) {}

  /** Undefined where nobody can be asked. */
  get ask(): Options['ask'] {
    const { ask, dryRun } = this.options;
    if (ask === undefined || dryRun) return undefined;
    return (question) => {
      const answer = this.#answers.get(question) ?? ask(question);
      this.#answers.set(question, answer);
      return answer;
    };
  }

  /** Gives those that got a yes. What got a no earlier is asked again only under `--review`. */
  async granted(
    { needs, offers }: { readonly needs: readonly Need[]; readonly offers: readonly Need[] },
    declinedEarlier: readonly Need[],
  ): Promise<Need[]> {
    const [{ ask }, granted] = [this, new Array<Need>()];
    const isOpen = (need: Need): boolean => !isAmong(declinedEarlier, need);
    const all = [...needs, ...offers];
    const again = this.options.review ? all.filter((it) => !isOpen(it)) : [];
    for (const need of ask ? [...all.filter(isOpen), ...again] : []) {
      if (this.#asked.has(wordsOf(need)) || this.#asked.size >= MAX_QUESTIONS) continue;
      this.#asked.add(wordsOf(need));
      const isYes = await ask?.(this.#question(need, needs.includes(need)));
      (isYes ? granted : this.declined).push(need);
    }
    return granted;
  }

  #question(need: Need, wasRefused: boolean): string {
    const [name, what] = [quote(this.server), describeNeed(need)];
    const guess = need.value.startsWith('*')
      ? `${name} takes URLs, and so may need to ${what}.`
      : `The code of ${name} names an API, so it may need to ${what}.`;
    const why = wasRefused ? `${name} was not allowed to ${what}.` : guess;
    return [why, ...risksOf(need), 'Allow that?'].join(' ');
  }
}
