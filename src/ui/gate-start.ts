import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError } from '../core/errors/errors.js';
import { withProgress } from './output.js';

const POLL_MS = 200;
/** A gate that was started a moment ago may not listen yet. */
const TO_LISTEN_MS = 5000;
/** One that listens answers 503 while it installs and measures its servers. */
const TO_START_MS = 120_000;

/** Opens a gate, and if it is starting, does so once it has started. */
export async function onceStarted<T>(
  url: URL,
  open: () => Promise<T>,
  waitMs: number | 'default',
): Promise<T> {
  const begun = performance.now();
  try {
    return await open();
  } catch (error) {
    if (!(error instanceof AcleError) || error.code !== 'unreachable') throw error;
    const { HttpClient } = await import('../core/http/client.js');
    const http = new HttpClient({ maxBytes: 1024 * 1024 });
    const wait = async (): Promise<void> => {
      for (;;) {
        const state = await http
          .send({
            url: new URL(`${url.href}/keys`),
            method: 'GET',
            signal: AbortSignal.timeout(TO_LISTEN_MS),
          })
          .then(
            ({ status, headers }) => (status === 503 && headers['retry-after'] ? TO_START_MS : 0),
            () => TO_LISTEN_MS,
          );
        if (state === 0) return;
        if (performance.now() - begun + POLL_MS > (waitMs === 'default' ? state : waitMs))
          throw error;
        await sleep(POLL_MS);
      }
    };
    await withProgress('Waiting for the gate', wait).finally(() => http.close());
    return open();
  }
}
