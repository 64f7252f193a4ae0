import { AcleError } from '../../errors/errors.js';
import type { Clock } from '../../platform/clock.js';
import type { Home } from '../../storage/home.js';
import { withLock } from '../../storage/lock.js';
import type { TokenSource } from '../access-token.js';
import { type Login, loginPath, readLogin, type Tokens, writeLogin } from './login-file.js';

const RENEW_AHEAD_MS = 30_000;
const RETRY_MS = 5000;

/** The tokens that `acle login` stored for a server, if the user has logged in there. */
export async function storedLogin(
  home: Home,
  resource: string,
  clock: Clock = Date.now,
): Promise<TokenSource | undefined> {
  if (!URL.canParse(resource)) return undefined;
  const path = loginPath(home, new URL(resource));
  const login = await readLogin(path);
  return login && new StoredLogin(home, path, login, clock);
}

class StoredLogin implements TokenSource {
  #rejected: string | undefined;
  #renewal: Promise<void> | undefined;
  #retryAt = 0;

  constructor(
    private readonly home: Home,
    private readonly path: string,
    private login: Login,
    private readonly clock: Clock,
  ) {}

  async token(): ReturnType<TokenSource['token']> {
    const { tokens } = this.login;
    if (!this.#usable(tokens) || (this.#due(tokens) && this.clock() >= this.#retryAt)) {
      await (this.#renewal ??= this.#renew().finally(() => (this.#renewal = undefined)));
    }
    return { value: this.login.tokens.access, scheme: this.login.tokens.scheme };
  }

  discard(value: string): void {
    if (value === this.login.tokens.access) this.#rejected = value;
  }

  async isReplaced(value: string): Promise<boolean> {
    this.login = (await readLogin(this.path)) ?? this.login;
    return this.login.tokens.access !== value;
  }

  #usable({ access, expiresAt = Infinity }: Tokens): boolean {
    return access !== this.#rejected && this.clock() < expiresAt;
  }

  #due({ obtainedAt, expiresAt = Infinity }: Tokens): boolean {
    return this.clock() >= expiresAt - Math.min(RENEW_AHEAD_MS, (expiresAt - obtainedAt) / 4);
  }

  async #renew(): Promise<void> {
    try {
      await withLock(this.path, () => this.#renewLocked());
    } catch (error) {
      // A renewal ahead of time that fails is no reason to fail a call.
      if (!this.#usable(this.login.tokens)) throw error;
      this.#retryAt = this.clock() + RETRY_MS;
    }
  }

  /** Reads the file again: a refresh token that another process has used would end the login. */
  async #renewLocked(): Promise<void> {
    const stored = await readLogin(this.path);
    if (!stored) throw this.#ended('You have logged out');
    this.login = stored;
    if (this.#usable(stored.tokens) && !this.#due(stored.tokens)) return;
    const renewed = { ...stored, tokens: await this.#askProvider(stored) };
    await writeLogin(this.path, renewed);
    this.login = renewed;
    this.#rejected = undefined;
  }

  async #askProvider(login: Login): Promise<Tokens> {
    const { TokenEndpoint } = await import('./token-endpoint.js');
    const { providerFailure } = await import('./request.js');
    const endpoint = await TokenEndpoint.open(this.home, login, this.clock);
    try {
      if (login.flow === 'client-credentials') return await endpoint.clientCredentials();
      if (login.tokens.refresh) return await endpoint.refresh(login.tokens.refresh);
    } catch (error) {
      throw providerFailure(error, 'a new token', this.#nextStep);
    }
    throw this.#ended('The token is no longer accepted, and the provider gave no refresh token');
  }

  #ended(cause: string): AcleError {
    return new AcleError('token_invalid', `${cause}. ${this.#nextStep}`);
  }

  get #nextStep(): string {
    return `Run "acle login ${this.login.server}" again.`;
  }
}
