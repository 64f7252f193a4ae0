import { printable } from '../core/text/text.js';

const FRAMES = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏';

/** Shows on a terminal that long work is going on. Quick work and pipes show nothing. */
export async function withProgress<T>(label: string, work: () => Promise<T>): Promise<T> {
  const { stderr } = process;
  if (!stderr.isTTY || process.env['TERM'] === 'dumb') return work();
  let tick = 0;
  const timer = setInterval(() => {
    if ((tick += 1) < 5) return;
    const frame = FRAMES.charAt(tick % FRAMES.length);
    const line = `${frame} ${printable(label)} (${Math.floor(tick / 10)} s)`;
    // The cursor goes back to the start, so a log line written meanwhile replaces this one.
    stderr.write(`\x1b[K${line.slice(0, stderr.columns - 1)}\r`);
  }, 100);
  try {
    return await work();
  } finally {
    clearInterval(timer);
    if (tick >= 5) stderr.write('\x1b[K');
  }
}
