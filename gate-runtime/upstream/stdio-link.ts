import { AcleError } from '../../src/core/errors/errors.js';
import { writeMessage } from '../../src/core/mcp/message.js';
import { readInTurns, splitLines } from '../../src/core/mcp/stdio.js';
import type { WorkloadProcess } from '../sandbox/process.js';
import type { Link, LinkEvents } from './link.js';
import { receive } from './receive.js';
import type { ServerOutput } from './server-output.js';

export function stdioLink(
  { stdin, stdout }: WorkloadProcess,
  output: ServerOutput,
  maxBytes: number,
  events: LinkEvents,
): Link {
  const stray = (text: string): void => output.note(text);
  const overflow = (): void => {
    // Whose answer it was can't be known without reading it all, so every waiting call fails.
    const why = `The server sent a message of over ${maxBytes} bytes. Raise limits.messageBytes.`;
    events.failed(new AcleError('limit_exceeded', why));
  };
  readInTurns(
    stdout,
    splitLines(maxBytes, { line: (line) => receive(line, events, stray), overflow }),
  );
  // The process's end is reported by whoever watches it, with its exit status.
  stdin.on('error', () => undefined);

  return {
    send(message) {
      if (stdin.writableLength > 4 * maxBytes) {
        events.closed(output.failure('has stopped reading its input'));
        return;
      }
      // Messages of one turn of the event loop share a write.
      if (stdin.writableCorked === 0) {
        stdin.cork();
        process.nextTick(() => stdin.uncork());
      }
      stdin.write(`${writeMessage(message)}\n`);
    },
    abandon: () => false,
    close: () => Promise.resolve(),
  };
}
