import { basename, join } from 'node:path';

import { AcleError } from '../../src/core/errors/errors.js';
import { namesIn } from '../../src/core/platform/disk.js';
import { isWithinAny } from '../../src/core/platform/paths.js';
import { quote } from '../../src/core/text/text.js';
import { entryAt, TICK_MS } from './paths.js';
import { filesIn, type PrivateHome, storedAt } from './private-home.js';

const JOURNAL = /[-.](journal|wal|shm|lock)$/;
const MAX_LISTED = 5;

/** Watches what one call saves in a stored private home, where its caller would never look. */
export class HomeFiles {
  readonly #since = Date.now() - TICK_MS;
  readonly #before: ReadonlyMap<string, number>;

  /** `shared` are the paths that are the host's own. */
  constructor(
    private readonly home: PrivateHome,
    private readonly shared: readonly string[],
  ) {
    this.#before = this.#visible();
  }

  /** The call's failure, if it left a file outside the dot-paths that is new or that it names. */
  failure(asked: () => readonly string[], isWrapped: boolean): AcleError | undefined {
    let texts: readonly string[] | undefined;
    const isNamed = (path: string): boolean =>
      (texts ??= asked()).some((it) => it.includes(basename(path)));
    const left = [...this.#visible()]
      .filter(([path, changedAt]) => {
        const before = this.#before.get(path);
        return before === undefined || (before !== changedAt && isNamed(path));
      })
      .map(([path]) => path)
      .filter((path) => !isWithinAny(this.shared, path.replace(JOURNAL, '')))
      // An empty file that stands for one of the host's is another instance's mount point.
      .filter((path) => !entryAt(path) || entryAt(storedAt(this.home, path) ?? '')?.size !== 0)
      .slice(0, MAX_LISTED);
    if (left.length === 0) return undefined;
    const cause = "The call saved in the server's private home, which is not your real one.";
    const advice = isWrapped ? [] : ['Save in a folder under the manifest\'s "writes".'];
    const message = [cause, ...left.map((it) => this.#whereIs(it)), ...advice].join(' ');
    return new AcleError('out_of_bounds', message, { unsaved: left });
  }

  /** Says where the files are that the call wrote in a dot-path and that these texts name. */
  noteOn(texts: readonly string[]): string | undefined {
    const { at } = this.home;
    const named = texts
      .filter((text) => text.includes(`${at}/.`) || text.includes('~/.'))
      .flatMap((text) => [text, ...text.split(/[\s"'`<>()[\]*,;=]+|[.:!?](?=\s|$)/)])
      .map((word) => word.replace(/^file:\/\//, '').replace(/^~(?=\/)/, () => at))
      .filter((path) => path.startsWith(`${at}/.`) && !isWithinAny(this.shared, path));
    const written = [...new Set(named)].slice(0, 100).filter((path) => {
      const entry = entryAt(storedAt(this.home, path) ?? '');
      return entry?.isFile() === true && entry.ctimeMs >= this.#since;
    });
    if (written.length === 0) return undefined;
    const lines = written.slice(0, MAX_LISTED).map((path) => this.#whereIs(path));
    return ['The server saved in its private home.', ...lines].join(' ');
  }

  #whereIs(path: string): string {
    return `${quote(path, 400)} is kept at ${quote(storedAt(this.home, path) ?? '', 800)}.`;
  }

  #visible(): Map<string, number> {
    const { at, folder = '' } = this.home;
    const names = namesIn(folder).filter((name) => !name.startsWith('.'));
    return filesIn(
      this.home,
      names.map((name) => join(at, name)),
    );
  }
}
