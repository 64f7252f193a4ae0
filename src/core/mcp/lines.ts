const NEWLINE = 0x0a;

export interface LineHandler {
  line(bytes: Buffer): void;
  /** A line passed the limit. The rest of it is skipped. */
  overflow(): void;
}

/** The framing of MCP on stdio. Each byte is copied once at most, however it arrives. */
export function splitLines(maxBytes: number, handler: LineHandler): (chunk: Buffer) => void {
  let parts: Buffer[] = [];
  let size = 0;
  let skipping = false;

  const add = (part: Buffer): void => {
    if (skipping || part.length === 0) return;
    size += part.length;
    parts.push(part);
    if (size <= maxBytes) return;
    skipping = true;
    parts = [];
    handler.overflow();
  };

  const finish = (): void => {
    const [only] = parts;
    const line = only && parts.length === 1 ? only : Buffer.concat(parts);
    parts = [];
    size = 0;
    skipping = false;
    if (line.length > 1) handler.line(line);
  };

  return (chunk) => {
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      add(chunk.subarray(start, end));
      finish();
      start = end + 1;
    }
    add(chunk.subarray(start));
  };
}
