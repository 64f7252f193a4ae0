import { render, useStdout } from 'ink';
import { type ReactElement, useEffect, useState } from 'react';

import { messageOf } from '../../core/errors/errors.js';
import { stopSignal } from '../signals.js';

const [ENTER_SCREEN, LEAVE_SCREEN] = ['\x1b[?1049h\x1b[H', '\x1b[?1049l'];
const POLL_MS = 500;

export interface Size {
  readonly columns: number;
  readonly rows: number;
}

/** Draws on the alternate screen, so that no argument stays in the scrollback. */
export async function showScreen(view: ReactElement): Promise<void> {
  process.stdout.write(ENTER_SCREEN);
  try {
    const app = render(view, { patchConsole: false });
    void stopSignal().then(() => app.unmount());
    await app.waitUntilExit();
  } finally {
    process.stdout.write(LEAVE_SCREEN);
  }
}

/** One row less than the terminal has, since ink clears the whole of a full screen at each frame. */
export function useSize(): Size {
  const { stdout } = useStdout();
  const measure = (): Size => ({ columns: stdout.columns || 80, rows: (stdout.rows || 24) - 1 });
  const [size, setSize] = useState(measure);
  useEffect(() => {
    const resize = (): void => setSize(measure());
    stdout.on('resize', resize);
    return () => void stdout.off('resize', resize);
  }, [stdout]);
  return size;
}

/** The latest answer of `read`, which is asked again shortly after each, and why it last failed. */
export function usePolled<T>(read: () => Promise<T>): { value?: T; failure?: string } {
  const [state, setState] = useState<{ value?: T; failure?: string }>({});
  useEffect(() => {
    let timer: NodeJS.Timeout | undefined;
    let stopped = false;
    const poll = async (): Promise<void> => {
      const next = await read().then(
        (value) => ({ value }),
        (error: unknown) => ({ failure: messageOf(error) }),
      );
      if (stopped) return;
      setState(next);
      timer = setTimeout(() => void poll(), POLL_MS);
    };
    void poll();
    return () => {
      stopped = true;
      clearTimeout(timer);
    };
  }, []);
  return state;
}
