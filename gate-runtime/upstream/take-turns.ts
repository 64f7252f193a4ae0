import type { Readable } from 'node:stream';

const TURN_MS = 5;
const NEWLINE = 0x0a;

/**
 * Feeds a server's output on, and lets the rest of the gate run after each few milliseconds of
 * that. Node would read megabytes at a stretch, and as tiny lines they are seconds of work.
 */
export function readInTurns(stream: Readable, feed: (chunk: Buffer) => void): void {
  let spent = 0;
  stream.on('data', (chunk: Buffer) => {
    const start = performance.now();
    let [at, taken] = [0, 0];
    while (at < chunk.length && spent + taken < TURN_MS) {
      const end = chunk.indexOf(NEWLINE, at) + 1 || chunk.length;
      feed(chunk.subarray(at, end));
      at = end;
      taken = performance.now() - start;
    }
    if ((spent += taken) < TURN_MS) return;
    spent = 0;
    stream.pause();
    if (at < chunk.length) stream.unshift(chunk.subarray(at));
    setImmediate(() => stream.resume());
  });
}
