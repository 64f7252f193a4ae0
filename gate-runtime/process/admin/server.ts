import type { IncomingMessage } from 'node:http';

import { parseUserJson } from '../../../src/core/config/user-file.js';
import { AcleError, asAcleError } from '../../../src/core/errors/errors.js';
import { homeKey } from '../../../src/core/identity/keys.js';
import { randomId } from '../../../src/core/json/digest.js';
import { type JsonObject, own } from '../../../src/core/json/json.js';
import { readBody } from '../../../src/core/mcp/http/incoming.js';
import { type Listener, openListener, type TlsFiles } from '../../../src/core/mcp/http/listener.js';
import { sendJson } from '../../../src/core/mcp/http/reply.js';
import type { Limits } from '../../../src/core/mcp/limits.js';
import type { Home } from '../../../src/core/storage/home.js';
import type { WatchedServer } from '../telemetry/server.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { checkAdminCredential } from './credential.js';
import { announce } from './directory.js';
import { adminRoutes } from './routes.js';

const MAX_BODY_BYTES = 16 * 1024;

export interface AdminListener {
  readonly url: string;
  /** Lists the gate in its home, with the servers that it has now. */
  announce(): Promise<void>;
  renewCertificate: Listener['renewCertificate'];
  close(): Promise<void>;
}

/** The admin routes, on a listener of their own. */
export async function serveAdmin(
  address: string,
  tls: TlsFiles | undefined,
  servers: () => readonly WatchedServer[],
  { home, limits, telemetry }: { home: Home; limits: Limits; telemetry: Telemetry },
): Promise<AdminListener> {
  const [id, key] = [randomId(), await homeKey(home, 'admin')];
  const routes = adminRoutes(servers, telemetry.activity);
  const answer = async (request: IncomingMessage): Promise<JsonObject> => {
    checkAdminCredential(request.headers.authorization, id, key, Date.now());
    const route = own(routes, `${request.method ?? ''} ${request.url ?? ''}`);
    if (route === undefined) throw new AcleError('usage', 'There is no such admin route.');
    const body = (await readBody(request, MAX_BODY_BYTES)).toString();
    return route(body === '' ? null : await parseUserJson(body, 'The request'));
  };

  const listener = await openListener(address, tls, limits, '--admin-listen');
  listener.serve((request, out) => {
    answer(request).then(
      (data) => sendJson(out, 200, { ok: true, ...data }),
      (error: unknown) => {
        const { code, message, exitStatus } = asAcleError(error);
        const status = code === 'token_invalid' ? 401 : exitStatus === 4 ? 503 : 400;
        sendJson(out, status, { ok: false, code, message });
      },
    );
  });
  const list = (): ReturnType<typeof announce> => {
    const urls = servers().flatMap(({ trust }) => trust.urls);
    return announce(home, {
      id,
      admin: listener.origin,
      certificate: listener.certificate(),
      urls,
    });
  };
  const withdraw = await list().catch((error: unknown) => {
    listener.close();
    throw error;
  });
  return {
    url: listener.origin,
    async announce() {
      await list();
    },
    async renewCertificate(files) {
      await listener.renewCertificate(files);
      await list();
    },
    close: () => {
      listener.close();
      return withdraw();
    },
  };
}
