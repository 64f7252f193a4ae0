const HANDSHAKE = 22;
const RECORD_TYPES = [20, 21, HANDSHAKE, 23];
const CLIENT_HELLO = 1;
const SERVER_NAME = 0;

/**
 * Some servers skip an alert before the hello, or take any version in its record, so those count
 * too. Away from port 443 the version must fit, since other protocols begin with such bytes.
 */
export function startsTls([type = 0, version = 3]: Buffer, port: number): boolean {
  return RECORD_TYPES.includes(type) && (version === 3 || port === 443);
}

/** Every server name in a TLS ClientHello (RFC 8446 4.1.2), which may span several records. */
export function serverNames(bytes: Buffer): string[] | 'incomplete' | 'malformed' {
  if (bytes.length > 1 && bytes[0] !== HANDSHAKE) return 'malformed';
  const fragments: Buffer[] = [];
  for (let at = 0; bytes[at] === HANDSHAKE && at + 5 <= bytes.length;) {
    const end = at + 5 + bytes.readUInt16BE(at + 3);
    fragments.push(bytes.subarray(at + 5, end));
    at = end;
  }
  const message = Buffer.concat(fragments);
  if (message.length < 4 || message.length < 4 + message.readUIntBE(1, 3)) return 'incomplete';
  if (message[0] !== CLIENT_HELLO) return 'malformed';
  try {
    return namesIn(new Reader(message.subarray(1)).vector(3));
  } catch {
    return 'malformed';
  }
}

function namesIn(hello: Reader): string[] {
  hello.take(2 + 32); // version, random
  for (const width of [1, 2, 1]) hello.vector(width); // session, ciphers, compression
  const names: string[] = [];
  for (const extensions = hello.done ? hello : hello.vector(2); !extensions.done;) {
    const type = extensions.take(2).readUInt16BE();
    const body = extensions.vector(2);
    if (type !== SERVER_NAME) continue;
    for (const list = body.vector(2); !list.done;) {
      list.take(1); // name type
      names.push(list.vector(2).rest.toString('latin1'));
    }
  }
  return names;
}

class Reader {
  constructor(public rest: Buffer) {}

  get done(): boolean {
    return this.rest.length === 0;
  }

  take(length: number): Buffer {
    if (length > this.rest.length) throw new RangeError('A length runs past its container');
    const taken = this.rest.subarray(0, length);
    this.rest = this.rest.subarray(length);
    return taken;
  }

  /** What follows a length of `width` bytes. */
  vector(width: number): Reader {
    return new Reader(this.take(this.take(width).readUIntBE(0, width)));
  }
}
