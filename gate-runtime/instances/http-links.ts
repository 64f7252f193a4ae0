import type { Socket } from 'node:net';

import { asAcleError } from '../../src/core/errors/errors.js';
import { HttpClient } from '../../src/core/http/client.js';
import { type ClientCredentials, StreamableClient } from '../../src/core/mcp/http/client.js';
import { HttpLink } from '../upstream/http-link.js';
import type { Link, LinkEvents } from '../upstream/link.js';
import type { LaunchOptions } from './server.js';

export function httpLinks(
  url: URL,
  { limits, inputSchemas }: LaunchOptions,
  credentials: ClientCredentials | undefined,
  dial?: () => Promise<Socket>,
): (events: LinkEvents) => Link {
  const client = new HttpClient({
    maxBytes: limits.messageBytes,
    followsRedirects: true,
    connect:
      dial &&
      ((_target, done) => {
        dial().then(
          (socket) => done(null, socket),
          (error: unknown) => done(asAcleError(error), null),
        );
      }),
  });
  return (events) =>
    new HttpLink(new StreamableClient(url, client, inputSchemas, credentials), client, events);
}
