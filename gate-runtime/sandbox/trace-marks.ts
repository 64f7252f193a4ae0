import { constants } from 'node:fs';
import { writeFile } from 'node:fs/promises';

import { linkAt } from './paths.js';

/** Calls `reached` once all that the server has done so far is reported. False if it never is. */
export type TraceMark = (reached: () => void) => Promise<boolean>;

/** strace writes every string in hexadecimal, so no line of its own can hold one of these. */
const RELAY = /^#relay (\d+)$/;
const MARK = /#mark (\d+)$/;
const PATIENCE_MS = 5000;

/**
 * A server's start is thousands of lines. Waking the relay and the gate for each one slows it more
 * than the tracing does, so until the first mark they go on in batches, from a pipe that is made
 * larger with F_SETPIPE_SZ.
 */
const BATCH_SCRIPT = `
$| = 1;
fcntl(STDIN, 1031, 1 << 18);
while (sysread(STDIN, $_, 1 << 18)) {
  print or exit;
  exec "cat" if /#/;
  select(undef, undef, undef, 0.005);
}`;

/** What strace pipes its lines into: a relay that first says which process it is. */
export function relayCommand(descriptor: number, perl: string | undefined): string {
  const relay = perl === undefined ? 'cat' : `${perl} -e '${BATCH_SCRIPT}'`;
  return `exec >&${descriptor}; echo "#relay $$"; exec ${relay}`;
}

/**
 * strace writes each line before the server goes on, but the line reaches the gate later. A mark
 * that is written into the same pipe arrives after every line that came before it.
 */
export class TraceMarks {
  readonly #waiting = new Map<string, (isReached: boolean) => void>();
  #relay: { path: string; pipe: string | undefined } | undefined;
  #count = 0;
  #unfinished = '';

  readonly mark: TraceMark = (reached) =>
    new Promise((resolve) => {
      const { path = '', pipe } = this.#relay ?? {};
      // The relay may have ended, and its id may now be another process's.
      if (pipe === undefined || pipe !== linkAt(path)) {
        resolve(false);
        return;
      }
      const id = String((this.#count += 1));
      const timer = setTimeout(() => settle(false), PATIENCE_MS);
      const settle = (isReached: boolean): void => {
        clearTimeout(timer);
        if (this.#waiting.delete(id) && isReached) reached();
        resolve(isReached);
      };
      this.#waiting.set(id, settle);
      writeFile(path, `#mark ${id}\n`, { flag: constants.O_WRONLY }).catch(() => settle(false));
    });

  /** Gives the line if it is strace's. A mark may land in the middle of a long one. */
  take(line: string): string | undefined {
    const [pid, mark] = [RELAY.exec(line)?.[1], MARK.exec(line)];
    if (pid !== undefined) {
      const path = `/proc/${pid}/fd/0`;
      this.#relay = { path, pipe: linkAt(path) };
    } else if (mark) {
      this.#unfinished += line.slice(0, mark.index);
      this.#waiting.get(mark[1] ?? '')?.(true);
    } else {
      const whole = this.#unfinished + line;
      this.#unfinished = '';
      return whole;
    }
    return undefined;
  }

  close(): void {
    this.#relay = undefined;
    for (const settle of this.#waiting.values()) settle(false);
  }
}
