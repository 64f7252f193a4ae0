import type { CookieJar } from 'tough-cookie';

/** What RFC 6265 section 6.1 has a client keep for one site. */
const MAX_COOKIES = 50;
const MAX_COOKIE_BYTES = 4096;

/** The cookies of a client that talks to one origin, in memory. Balancers route by them. */
export class Cookies {
  /** Nothing, and no library, until a cookie is set. */
  #jar: Promise<CookieJar> | undefined;

  constructor(private readonly origin: string) {}

  keep(url: URL, lines: string | readonly string[] | undefined): void {
    if (lines === undefined || url.origin !== this.origin) return;
    this.#jar ??= import('tough-cookie').then(({ CookieJar }) => new CookieJar());
    this.#jar = this.#jar.then(async (jar) => {
      for (const line of [lines].flat().filter(({ length }) => length <= MAX_COOKIE_BYTES)) {
        await jar.setCookie(line, url.href, { ignoreError: true });
      }
      // They come oldest first.
      for (const old of (await jar.store.getAllCookies()).slice(0, -MAX_COOKIES)) {
        await jar.store.removeCookie(old.domain, old.path, old.key);
      }
      return jar;
    });
  }

  /** The value of a `Cookie` header, which may be empty. Nothing if none was ever set. */
  headerFor(url: URL): Promise<string> | undefined {
    if (url.origin !== this.origin) return undefined;
    return this.#jar?.then((jar) => jar.getCookieString(url.href));
  }
}
