import { AcleError } from '../../src/core/errors/errors.js';
import type { HttpClient, HttpRequest, HttpResponse } from '../../src/core/http/client.js';
import { shownUrl } from '../../src/core/text/text.js';

/** The operator's credentials for a remote server. A caller's token is never passed on. */
export interface RemoteCredentials {
  headers(method: string, url: URL): Promise<Record<string, string>>;
  /** The server answered 401 to these headers. True if other ones are worth a try. */
  rejected(headers: Readonly<Record<string, string>>): boolean;
}

/** An HTTP server upstream of the gate, remote or in a sandbox. */
export class HttpServer {
  constructor(
    readonly url: URL,
    private readonly client: HttpClient,
    private readonly credentials?: RemoteCredentials,
  ) {}

  async send(request: Omit<HttpRequest, 'url'> & { url?: URL }): Promise<HttpResponse> {
    const { url = this.url } = request;
    for (let attempt = 1; ; attempt += 1) {
      const ours = (await this.credentials?.headers(request.method, url)) ?? {};
      const headers = { ...ours, ...request.headers };
      const response = await this.client.send({ ...request, url, headers });
      const again = response.status === 401 && attempt === 1 && this.credentials?.rejected(ours);
      if (!again) return response;
    }
  }

  /** Why a response holds no answer. */
  refusal({ status }: HttpResponse): AcleError {
    const where = shownUrl(this.url);
    if (status === 401 || status === 403) {
      const login = where.includes('…')
        ? '"acle login" with its whole URL'
        : `"acle login ${where}"`;
      const advice = `Run ${login}, or give its credential with --header.`;
      const cause = `${where} refused the gate's credentials (HTTP ${status}).`;
      return new AcleError('unreachable', `${cause} ${advice}`, { ran: false });
    }
    const cause = `${where} answered HTTP ${status} with no MCP answer.`;
    return new AcleError('server_failed', `${cause} Check the URL, its path included.`, { status });
  }

  close(): Promise<void> {
    return this.client.close();
  }
}
