import type { Socket } from 'node:net';

/** Ends a connection to an open endpoint that misbehaves. Its message is the attempt's reason. */
export class Refusal extends Error {
  override readonly name = 'Refusal';
}

/** How long a client that waits to be greeted, as in SMTP, takes to learn that it won't be. */
const SILENCE_MS = 2000;

/**
 * Resets a connection once its client has spoken. Node's `fetch` loads its parser between its first
 * connection and its first request. It misses a reset that comes meanwhile, and then waits for good.
 */
export function turnAway(socket: Socket): void {
  const reset = (): void => {
    if (!socket.destroyed) socket.resetAndDestroy();
  };
  const timer = setTimeout(reset, SILENCE_MS).unref();
  socket.removeAllListeners('data').once('data', reset).resume();
  socket.once('end', () => socket.destroy()).once('close', () => clearTimeout(timer));
}
